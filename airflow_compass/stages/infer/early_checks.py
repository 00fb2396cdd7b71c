"""The questions that a shard's first replies can raise, and for which its work pauses.

One is whether a dataset's set-up is broken. The other is whether a server's replies, all cut off without a marker, are
really reasoning. Where the replies do not tell, a *trial* does: the same request with room to go on.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from airflow_compass.client.reasoning_room import ReasoningRoom
from airflow_compass.quality.replies import ends_in_a_loop
from airflow_compass.records import PlanHeader, Reply, Request, Shard
from airflow_compass.stages.infer.conversations import Conversation
from airflow_compass.stages.infer.first_look import Exchange, FirstLook, first_looks

AskAll = Callable[[Sequence[Request]], list[Reply]]

_UNCLEAR_REPLIES_BEFORE_A_TRIAL = 7
_MOST_TRIALS = 3
_SHORT_TRIAL_TOKENS = 4096
# About as many as a local engine works on at once, and so loses when it is paused.
_REQUESTS_LOST_BY_A_PAUSE = 256


class TrialError(Exception):
    """A trial got no reply, so its question is still open."""


class EarlyChecks:
    """Follows one shard's replies, by their position in it."""

    def __init__(self, plan: PlanHeader, shard: Shard, room: ReasoningRoom) -> None:
        self._model, self._room = plan.models[shard.model], room
        self._played = {name for name, dataset in plan.datasets.items() if dataset.environment}
        self._looks = first_looks(plan, shard)
        self._unclear: set[int] = set()
        """Where a reply may be reasoning that never reached its closing marker."""
        self._unclear_with_room: set[int] = set()
        self._trial_candidates: dict[int, Exchange] = {}
        self._asked_again: dict[int, bool] = {}
        """For each unclear reply that was asked again: whether the model was by then known to hide its reasoning."""
        self._held_back: list[Exchange] = []
        self._requests = plan.requests_in(shard)
        self._answered: Counter[str] = Counter()
        self._set_aside: set[str] = set()
        """The doubtful datasets of which only the look is asked, until that has decided."""

    def note(self, position: int, conversation: Conversation, replies: Sequence[Reply]) -> None:
        """Take in the replies of a conversation that has ended."""
        opening = conversation.opening
        self._answered[conversation.dataset] += 1
        self.note_first_step(position, conversation, replies[0])
        if any(map(self._room.is_unclear, replies)):
            self._unclear.add(position)
            if opening.decoding.reasoning_room:
                self._unclear_with_room.add(position)
                # The first ones, so that the next run finds the same trials in the cache.
                candidates = self._trial_candidates | {position: (opening, replies[0])}
                self._trial_candidates = {first: candidates[first] for first in sorted(candidates)[:_MOST_TRIALS]}

    def note_first_step(self, position: int, conversation: Conversation, reply: Reply) -> None:
        """Take in a first reply. An episode gives it at once, since many others would start before it ends."""
        if look := self._looks.get(conversation.dataset):
            look.add(position, conversation, reply)

    def should_pause(self) -> bool:
        if self._needs_trial and len(self._unclear_with_room) >= _UNCLEAR_REPLIES_BEFORE_A_TRIAL:
            return True
        return any(look.is_worried and self._is_worth_a_pause(look) for look in self._looks.values())

    def set_doubtful_datasets_aside(self) -> None:
        """Let the other datasets go on without a pause, while a doubtful one waits for its look to be completed."""
        self._set_aside = {dataset for dataset, look in self._looks.items() if look.is_worried}

    def settle_reasoning(self, ask_all: AskAll) -> set[int]:
        """Return the positions of the unclear replies to ask again, since the model has turned out to reason.

        Raises:
            TrialError: If that cannot be found out now.
        """
        if self._needs_trial:
            self._ends_with_room(list(self._trial_candidates.values()), ask_all)
            self._room.has_had_trials = True
        positions = self._positions_to_ask_again()
        self._asked_again |= dict.fromkeys(positions, self._room.hides_cut_off_reasoning)
        self._unclear -= positions
        self._unclear_with_room -= positions
        for look in self._looks.values():
            look.forget(positions)
        return positions

    def positions_to_look_at(self) -> set[int]:
        """Return the positions of the samples by which the doubtful datasets are to be judged."""
        return {position for look in self._looks.values() if look.is_worried for position in look.positions}

    def settle_looks(self, ask_all: AskAll) -> None:
        """Stop or clear each dataset whose look has all its replies.

        Raises:
            TrialError: If that cannot be decided now.
        """
        for look in self._undecided_looks():
            fault, exchanges = look.commonest_fault()
            # A model that would not end anyway is merely bad.
            if fault.kind == "answer_cut_off" and not self._ends_with_room(exchanges, ask_all):
                look.clear()
            # A trial may just have shown that the replies are reasoning.
            elif not self._positions_to_ask_again() & look.positions:
                look.stop(fault)

    def unsettled_positions(self) -> set[int]:
        """Return the positions whose replies must not be scored yet, since a question about them is open."""
        positions = {position for look in self._undecided_looks() for position in look.positions}
        positions |= self._positions_to_ask_again()
        return positions | self._unclear_with_room if self._needs_trial else positions

    def stop_reasons(self) -> dict[str, str]:
        """Return the cause and the fix for each dataset that was stopped."""
        return {dataset: look.stop_reason for dataset, look in self._looks.items() if look.stop_reason}

    def positions_of(self, dataset: str) -> range:
        return self._looks[dataset].all_positions

    def adopt_stop(self, dataset: str, reason: str) -> None:
        """Stop a dataset that another shard has stopped, unless this one's replies are sound."""
        if (look := self._looks.get(dataset)) and look.is_open:
            look.stop_reason, look.is_open = reason, False

    def may_ask(self, dataset: str, position: int) -> bool:
        """Whether the sample's dataset is neither stopped nor waiting for its look, or the sample is part of that."""
        look = self._looks.get(dataset)
        if look is None:
            return True
        is_waiting = dataset in self._set_aside and look.is_open and position not in look.positions
        return look.stop_reason is None and not is_waiting

    def hold_back(self, request: Request, reply: Reply) -> bool:
        """Keep a reply from the cache while its fault may be the machine's, since mending that changes no key."""
        look = self._looks.get(request.name.dataset)
        # The look judges an episode by its first step, on which all later keys depend.
        if request.turn > 1 and request.name.dataset in self._played:
            return False
        if not (look and look.is_open and look.may_be_machines_fault(reply)):
            return False
        self._held_back.append((request, reply))
        return True

    def release(self, *, at_end: bool = False) -> list[Exchange]:
        """Return the replies that were held back and are now to be cached. Those of a stopped dataset never are."""
        released, held_back = [], []
        for request, reply in self._held_back:
            look = self._looks[request.name.dataset]
            if look.is_open and not at_end:
                held_back.append((request, reply))
            elif not look.stop_reason:
                released.append((request, reply))
        self._held_back = held_back
        return released

    def _is_worth_a_pause(self, look: FirstLook) -> bool:
        """Whether the rest of a doubtful dataset would cost more than the other datasets' work that a pause drops."""
        if not self._model.loads_weights:
            return True
        if look.dataset in self._set_aside or not look.has_costly_faults:
            return False
        left = len(look.all_positions) - self._answered[look.dataset]
        left_of_others = self._requests - self._answered.total() - left
        return left > min(left_of_others, _REQUESTS_LOST_BY_A_PAUSE)

    @property
    def _needs_trial(self) -> bool:
        """Whether most replies are unclear, and nothing shows yet whether the model reasons."""
        room = self._room
        return len(self._unclear_with_room) > room.plain_replies and not room.reasons and not room.has_had_trials

    def _positions_to_ask_again(self) -> set[int]:
        if self._room.hides_cut_off_reasoning:
            return {position for position in self._unclear if not self._asked_again.get(position)}
        return self._unclear_with_room - self._asked_again.keys() if self._room.reasons else set()

    def _undecided_looks(self) -> list[FirstLook]:
        return [look for look in self._looks.values() if look.is_open and look.is_complete]

    def _ends_with_room(self, exchanges: Sequence[Exchange], ask_all: AskAll) -> bool:
        """Return whether the model ends a reply by itself if it has room. One trial mostly tells."""
        with_room = [(request, reply) for request, reply in exchanges if request.decoding.reasoning_room]
        trials = [self._as_trial(request, reply) for request, reply in with_room[:_MOST_TRIALS]]
        for batch in (trials[:1], trials[1:]):
            replies = ask_all(batch) if batch else []
            if any(reply.error is None and not reply.reached_limit for reply in replies):
                return True
            for reply in replies:
                if reply.error is not None and reply.retryable:
                    raise TrialError(reply.error)
        return False

    def _as_trial(self, request: Request, reply: Reply) -> Request:
        decoding = request.decoding
        # A local model hides no reasoning, and a loop is unlikely to end, so neither is worth all the room.
        if not self._model.traits.remote or ends_in_a_loop(reply.raw or reply.text):
            room = min(decoding.reasoning_room, _SHORT_TRIAL_TOKENS)
            request = replace(request, decoding=decoding.changed(reasoning_room=room))
        return request.with_room()
