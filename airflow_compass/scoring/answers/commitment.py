"""Keeping track of the answer that a reply stands by, as it makes, doubts and withdraws its claims."""

from collections.abc import Sequence
from dataclasses import replace

from airflow_compass.scoring.answers import vocabulary as words
from airflow_compass.scoring.answers.answer import NO_ANSWER, UNCLEAR, Answer
from airflow_compass.scoring.answers.claims import Claim, Force
from airflow_compass.scoring.answers.clauses import Stance
from airflow_compass.scoring.answers.kinds.base import Kind
from airflow_compass.scoring.answers.questions import Question
from airflow_compass.scoring.answers.relations import Context, Mode, Relation, relate

_LONGEST_EXTENDED_ANSWER = 2000


class Commitment:
    """The claims that a reply has made so far and not taken back."""

    def __init__(self, kind: Kind, question: Question) -> None:
        self._kind, self._question = kind, question
        self._claims: dict[Force, dict[Answer, Claim]] = {}
        self._mode = Mode.WORKING
        self._rival: Answer | None = None
        """What contests the standing answer."""
        self._has_withdrawn = False
        self._has_given_up = False

    @property
    def force(self) -> int:
        """The force of the standing answer, or 0 if there is none."""
        return max(self._claims, default=0)

    @property
    def standing(self) -> Claim | None:
        """The strongest claim. Where several are as strong, it has the answer that they amount to."""
        if not self._claims:
            return None
        strongest = self._claims[max(self._claims)]
        claim = next(reversed(strongest.values()))
        if len(strongest) == 1:
            return claim
        return replace(claim, answer=self._kind.reconcile(set(strongest)) if claim.force is Force.POINTED else UNCLEAR)

    def outcome(self, least_force: Force) -> Answer | None:
        """Return what the reply ends up with, or None if it has neither answered nor declined to."""
        standing = self.standing
        if standing and standing.force >= least_force:
            return UNCLEAR if self._rival else standing.answer
        return NO_ANSWER if self._has_given_up or self._has_withdrawn else None

    def take(self, claim: Claim, named_values: Sequence[str] = ()) -> None:
        """Take note of a claim, whose clause affirms these values."""
        standing = self.standing
        if standing is None:
            is_supposed = claim.clause.stance is Stance.SUPPOSES and not claim.is_boxed
            is_excuse = self._has_given_up and claim.force is Force.MENTIONED and "=" not in claim.clause.text
            if not is_supposed and not is_excuse:
                self._settle(claim)
        elif claim.answer == standing.answer and claim.answer.text is not None:
            self._agree(standing, claim)
        elif claim.force < Force.STATED and self._is_part_of(standing, claim):
            return
        elif claim.force < Force.POINTED and self._confirms(standing, claim, named_values):
            self._rival, self._mode = None, Mode.REASSURED
        elif standing.answer.text is None and standing.force < Force.STATED and claim.clause.opener == "conclusion":
            self._settle(claim)
        else:
            self._apply(relate(standing, claim, Context(self._kind, self._question, self._mode)), standing, claim)

    def extend(self, claim: Claim) -> None:
        """Take a claim as one more part of the standing answer."""
        standing = self.standing
        if (
            standing
            and standing.answer.text
            and claim.answer.text
            and len(standing.answer.text) < _LONGEST_EXTENDED_ANSWER
        ):
            answer = self._kind.extend(standing.answer.text, claim.answer.text)
            self._settle(replace(claim, answer=answer, force=max(standing.force, claim.force)))

    def hedge(self) -> None:
        """Take note that the reply offers another value beside its answer."""
        if standing := self.standing:
            self._settle(replace(standing, answer=NO_ANSWER))

    def reject(self, answer: Answer, *, even_if_stated: bool = False) -> None:
        """Take note that a value was called wrong. After a statement, that may only say why it was chosen."""
        standing = self.standing
        if answer == self._rival:
            self._rival = None
        if standing and answer == standing.answer and (even_if_stated or self._mode is Mode.DOUBTING):
            self._has_withdrawn = self._has_withdrawn or standing.force >= Force.POINTED
            self._clear()
        for force in [force for force in self._claims if force < Force.STATED]:
            self._claims[force].pop(answer, None)
            if not self._claims[force]:
                del self._claims[force]

    def enter(self, mode: Mode) -> None:
        """Take note that the reply goes on to explain, check or doubt its answer."""
        standing = self.standing
        if standing is None:
            return
        # Only a firm, plain value can be recognised in its check. For any other answer, a check is just a note.
        is_checkable = (
            standing.force >= Force.POINTED and (standing.answer.text or "").strip("-").replace(".", "").isalnum()
        )
        if mode is Mode.CHECKING and not is_checkable:
            mode = Mode.EXPLAINING
        if mode is not Mode.EXPLAINING or self._mode is Mode.WORKING:
            self._mode = mode

    def retract(self) -> None:
        """Drop all that was claimed."""
        self._has_withdrawn = self._has_withdrawn or bool(self._claims)
        self._clear()

    def give_up(self) -> None:
        """Take note of a refusal, which outweighs the values that were only met on the way."""
        if self.force < Force.POINTED or self._mode is Mode.DOUBTING:
            self._clear()
            self._has_given_up = True

    def _agree(self, standing: Claim, claim: Claim) -> None:
        if claim.clause.stance is Stance.SUPPOSES:
            return
        mode = self._mode
        if claim.force >= standing.force or standing.force < Force.POINTED:
            self._settle(replace(claim, force=max(claim.force, standing.force)))
        # A reply that doubts an option names it in order to say what is wrong with it.
        if mode in (Mode.CHECKING, Mode.DOUBTING) and (self._kind.is_worked_out or claim.force > Force.MENTIONED):
            self._rival, mode = None, Mode.REASSURED
        self._mode = mode

    def _is_part_of(self, standing: Claim, claim: Claim) -> bool:
        """Whether a claim only goes over one of several things that the answer names, and does not doubt the others."""
        whole, part = standing.answer.text, claim.answer.text
        return bool(whole and part and self._mode is not Mode.DOUBTING and self._kind.includes(whole, part))

    def _confirms(self, standing: Claim, claim: Claim, named_values: Sequence[str]) -> bool:
        """Whether a check works with the standing answer, or ends on a number that the question gave."""
        if self._mode not in (Mode.CHECKING, Mode.DOUBTING) or standing.force < Force.POINTED:
            return False
        if self._kind.is_worked_out and standing.answer.text in named_values:
            return True
        clause = claim.clause
        ends_well = claim.answer.text == "0" or self._question.gives(claim.answer.text)
        passes = words.CHECK_PASSES.search(clause.words + clause.rest_of_line.lower())
        return self._mode is Mode.CHECKING and bool(ends_well or passes)

    def _apply(self, relation: Relation, standing: Claim, claim: Claim) -> None:
        if relation is Relation.REPLACES:
            # What replaces a stated answer is as much the answer as that was.
            self._settle(replace(claim, force=Force.STATED) if standing.force is Force.STATED else claim)
        elif relation is Relation.STANDS_BESIDE:
            self._claims.setdefault(claim.force, {})[claim.answer] = claim
        elif relation is Relation.EXTENDS:
            self.extend(claim)
        elif relation is Relation.HEDGES:
            self.hedge()
        elif relation is Relation.CONTESTS:
            self._rival = claim.answer

    def _settle(self, claim: Claim) -> None:
        self._clear()
        self._claims = {claim.force: {claim.answer: claim}}
        self._has_given_up = False

    def _clear(self) -> None:
        self._claims, self._mode, self._rival = {}, Mode.WORKING, None
