"""Weighing what a reply says in turn, to find what it stands by in the end."""

from enum import IntEnum

from airflow_compass.scoring.answers.answer import NO_ANSWER, UNCLEAR, Answer
from airflow_compass.scoring.answers.kinds.base import Kind


class Force(IntEnum):
    """How plainly a clause gives a value as the answer."""

    MENTIONED = 1
    CONCLUDED = 2
    """As in "So she pays 18 dollars"."""
    POINTED = 3
    """As in "It is B", "B is correct" and a line that holds nothing else."""
    STATED = 4
    """As in "The answer is B" and a box."""


class Commitment:
    """The answers that a reply has given so far and not taken back.

    Args:
        kind: The kind of value, which says whether an earlier or a later one counts for more.
    """

    def __init__(self, kind: Kind) -> None:
        self._kind = kind
        self._given: dict[Force, set[Answer]] = {}
        self._is_doubted = False
        self._is_confirmed = False
        """Whether the reply has come back to its answer since it doubted it."""
        self._is_explaining = False
        self._rival: tuple[Answer, Force] | None = None
        """What the reply came to after it doubted its answer."""
        self._has_given_up = False

    @property
    def force(self) -> int:
        """The force of the standing answer, or 0 if there is none."""
        return max(self._given, default=0)

    @property
    def standing(self) -> Answer | None:
        """The answer that was given with most force. Several of equal force are unclear."""
        if not self._given:
            return None
        answers = self._given[max(self._given)]
        if len(answers) == 1:
            return next(iter(answers))
        return self._kind.reconcile(answers) if self.force == Force.POINTED else UNCLEAR

    def outcome(self, least_force: Force) -> Answer | None:
        """Return what the reply ends up with, or None if it has neither answered nor declined to."""
        if self._rival:
            answer, force = self._rival
            return answer if force >= Force.CONCLUDED else UNCLEAR
        if self.force >= least_force:
            return self.standing
        return NO_ANSWER if self._has_given_up else None

    def give(self, answer: Answer, force: Force, *, concludes: bool = False) -> None:
        """Take note of an answer. One that `concludes` settles between those of its force before it."""
        if force is Force.STATED or (self._is_doubted and force is Force.POINTED):
            self._settle(answer, max(force, Force(self.force or 1)))
        elif self._is_doubted and self.force >= Force.POINTED:
            if answer == self.standing:
                self.confirm()
            elif not self._is_confirmed and (self._kind.is_worked_out or force is Force.CONCLUDED):
                self._rival = (answer, force)
        elif force is Force.MENTIONED and (self._is_explaining or self._has_given_up):
            return
        elif self._kind.is_worked_out:
            if self.force < Force.STATED:
                self._settle(answer, force)
        elif concludes:
            if self.standing == UNCLEAR and self.force < Force.STATED:
                self._given = {}
            self._given[force] = {answer}
        elif force not in self._given or not self._kind.comes_first:
            self._given.setdefault(force, set()).add(answer)

    def give_if(self, answer: Answer, force: Force) -> None:
        """Take note of an answer that rests on a condition."""
        if answer == self.standing:
            return
        if self.force < Force.CONCLUDED or self._rival:
            self.give(answer, min(force, Force.POINTED))
        elif self.force is Force.CONCLUDED:
            # It may be the last step of the working, or an afterthought.
            self._settle(answer if force is Force.STATED else UNCLEAR, min(force, Force.POINTED))

    def hedge(self, answer: Answer) -> None:
        """Take note of a value that is offered beside the standing answer."""
        if answer != self.standing:
            self._settle(NO_ANSWER, Force(self.force))

    def confirm(self) -> None:
        """Take note that the reply has come back to its answer while doubting it."""
        self._rival, self._is_confirmed = None, True

    def reject(self, answer: Answer, *, even_if_stated: bool = False) -> None:
        """Take note that a value was called wrong."""
        if answer == self.standing and (even_if_stated or self._is_doubted):
            self.retract()
            return
        for force in [force for force in self._given if force < Force.STATED]:
            self._given[force].discard(answer)
            if not self._given[force]:
                del self._given[force]

    def doubt(self) -> None:
        """Let a later value replace the standing answer, even if that was stated."""
        self._is_doubted = self.force >= Force.CONCLUDED
        self._is_confirmed = self._is_explaining = False

    def explain(self) -> None:
        """Keep the standing answer through the values that a check or a note only mentions."""
        self._is_explaining = bool(self._given)

    def retract(self) -> None:
        """Drop all that was given."""
        self._given, self._rival = {}, None
        self._is_doubted = self._is_explaining = False

    def give_up(self) -> None:
        """Take note of a refusal, which outweighs the values that were only met on the way."""
        if self.force < Force.POINTED or self._is_doubted:
            self.retract()
            self._has_given_up = True

    def _settle(self, answer: Answer, force: Force) -> None:
        self.retract()
        self._given = {force: {answer}}
        self._has_given_up = False
