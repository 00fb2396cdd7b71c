"""The questions that a shard's first replies can raise, and for which its work pauses.

One is whether a dataset's set-up is broken. The other is whether a server's replies, all cut off without a marker, are
really reasoning. Where the replies do not tell, a *trial* does: the same request with room to go on.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from airflow_compass.client.reasoning_room import ReasoningRoom
from airflow_compass.records import PlanHeader, Reply, Request, Shard
from airflow_compass.stages.infer.conversations import Conversation
from airflow_compass.stages.infer.first_look import FirstLook, first_looks

AskAll = Callable[[Sequence[Request]], list[Reply]]

_UNCLEAR_REPLIES_BEFORE_A_TRIAL = 7
_MOST_TRIALS = 3
# A local model hides no reasoning, so its trial only has to show whether a long answer ends.
_LOCAL_TRIAL_FACTOR = 4


class TrialError(Exception):
    """A trial got no reply, so its question is still open."""


class EarlyChecks:
    """Follows one shard's replies, by their position in it."""

    def __init__(self, plan: PlanHeader, shard: Shard, room: ReasoningRoom) -> None:
        self._model, self._room = plan.models[shard.model], room
        self._looks = first_looks(plan, shard)
        self._unclear: set[int] = set()
        """Where a reply may be reasoning that never reached its closing marker."""
        self._unclear_with_room: set[int] = set()
        self._trial_requests: dict[int, Request] = {}
        self._has_made_trials = False
        self._held_back: list[tuple[Request, Reply]] = []

    def note(self, position: int, conversation: Conversation, replies: Sequence[Reply]) -> None:
        """Take in the replies of a conversation that has ended."""
        opening = conversation.opening
        if look := self._looks.get(conversation.dataset):
            look.add(position, conversation, replies[0])
        if any(map(self._room.may_hide_reasoning, replies)):
            self._unclear.add(position)
            if opening.decoding.reasoning_room:
                self._unclear_with_room.add(position)
                # The first ones, so that the next run finds the same trials in the cache.
                requests = self._trial_requests | {position: opening}
                self._trial_requests = {first: requests[first] for first in sorted(requests)[:_MOST_TRIALS]}

    def should_pause(self) -> bool:
        if self._needs_trial and len(self._unclear_with_room) >= _UNCLEAR_REPLIES_BEFORE_A_TRIAL:
            return True
        return any(look.is_worried for look in self._looks.values())

    def settle_reasoning(self, ask_all: AskAll) -> set[int]:
        """Return the positions whose replies turn out to be reasoning, and must be asked again.

        Raises:
            TrialError: If that cannot be found out now.
        """
        if self._needs_trial:
            self._ends_with_room(list(self._trial_requests.values()), ask_all)
            self._has_made_trials = True
        if not self._room.starts_in_reasoning:
            return set()
        positions, self._unclear, self._unclear_with_room = self._unclear, set(), set()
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
            fault, requests = look.commonest_fault()
            # A model that would not end anyway is merely bad.
            if fault.kind != "answer_cut_off" or self._ends_with_room(requests, ask_all):
                look.stop(fault)
            else:
                look.clear()

    def unsettled_positions(self) -> set[int]:
        """Return the positions whose replies must not be scored yet, since a question about them is open."""
        positions = {position for look in self._undecided_looks() for position in look.positions}
        if self._room.starts_in_reasoning:
            return positions | self._unclear
        return positions | self._unclear_with_room if self._needs_trial else positions

    def stop_reasons(self) -> list[tuple[range, str]]:
        """Return the positions of each dataset that was stopped, with the cause and the fix."""
        return [(look.all_positions, look.stop_reason) for look in self._looks.values() if look.stop_reason]

    def is_stopped(self, dataset: str) -> bool:
        return dataset in self._looks and self._looks[dataset].stop_reason is not None

    def hold_back(self, request: Request, reply: Reply) -> bool:
        """Keep a reply from the cache while its fault may be the machine's, since mending that changes no key."""
        look = self._looks.get(request.name.dataset)
        if not (look and look.is_open and look.may_be_machines_fault(reply)):
            return False
        self._held_back.append((request, reply))
        return True

    def release(self, *, at_end: bool = False) -> list[tuple[Request, Reply]]:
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

    @property
    def _needs_trial(self) -> bool:
        return bool(self._unclear_with_room) and self._room.starts_in_reasoning is None and not self._has_made_trials

    def _undecided_looks(self) -> list[FirstLook]:
        return [look for look in self._looks.values() if look.is_open and look.is_complete]

    def _ends_with_room(self, requests: Sequence[Request], ask_all: AskAll) -> bool:
        """Return whether the model ends a reply by itself if it has room. One trial mostly tells."""
        trials = [self._as_trial(request) for request in requests[:_MOST_TRIALS] if request.decoding.reasoning_room]
        for batch in (trials[:1], trials[1:]):
            replies = ask_all(batch) if batch else []
            if any(reply.error is None and not reply.reached_limit for reply in replies):
                return True
            for reply in replies:
                if reply.error is not None and reply.retryable:
                    raise TrialError(reply.error)
        return False

    def _as_trial(self, request: Request) -> Request:
        decoding = request.decoding
        if not self._model.traits.remote:
            room = min(decoding.reasoning_room, _LOCAL_TRIAL_FACTOR * decoding.max_tokens)
            request = replace(request, decoding=decoding.changed(reasoning_room=room))
        return request.with_room()
