"""What a claim does to a different one that the reply made before it.

Each function covers one situation. Where nothing shows which of the two the reply means, the claim contests the
earlier one, and the reply is unclear unless it goes on to settle the matter.
"""

import re
from dataclasses import dataclass
from enum import Enum, auto

from airflow_compass.scoring.answers import vocabulary as words
from airflow_compass.scoring.answers.claims import Claim, Force
from airflow_compass.scoring.answers.clauses import Stance
from airflow_compass.scoring.answers.kinds.base import Kind
from airflow_compass.scoring.answers.questions import Question

_WORKING = re.compile(r"[-+*/×÷x] ?[$(]?\d.*=")
_NEARBY = 300


class Relation(Enum):
    REPLACES = auto()
    STANDS_BESIDE = auto()
    """The stronger of the two counts. If they are equally strong, the reply is unclear."""
    EXTENDS = auto()
    """It is one more part of the answer."""
    HEDGES = auto()
    CONTESTS = auto()
    LEAVES = auto()
    """It is about something else."""


class Mode(Enum):
    """What the reply has been doing since its last answer."""

    WORKING = auto()
    EXPLAINING = auto()
    CHECKING = auto()
    DOUBTING = auto()
    REASSURED = auto()
    """It has checked or doubted its answer, and come back to it."""


@dataclass(frozen=True)
class Context:
    kind: Kind
    question: Question
    mode: Mode


def relate(earlier: Claim, claim: Claim, context: Context) -> Relation:
    """Return what a claim does to the standing one, whose answer is another."""
    said = claim.clause.words
    if claim.is_boxed and claim.answer.text is None:
        return Relation.REPLACES
    if words.ALSO_RIGHT.search(said) or (claim.is_boxed and earlier.is_boxed and words.ANOTHER_PART.search(said)):
        return Relation.EXTENDS
    if claim.clause.stance is not Stance.SUPPOSES and words.ANOTHER_POSSIBILITY.search(said) and not claim.is_boxed:
        return Relation.HEDGES
    if _is_hypothetical(claim, context):
        return _relate_hypothetical(earlier, claim, context)
    if claim.force is Force.STATED:
        return _relate_statement(earlier, claim, context)
    if _is_firm(earlier, context):
        return _relate_to_firm_answer(earlier, claim, context)
    if context.kind.is_worked_out:
        return _relate_step(earlier, claim, context)
    return _relate_mention(earlier, claim, context)


def _is_hypothetical(claim: Claim, context: Context) -> bool:
    """Whether a claim rests on a condition, which "With replacement, it would be 1/4" sets without an "if"."""
    clause = claim.clause
    if clause.stance is Stance.SUPPOSES:
        return True
    if context.mode is Mode.DOUBTING:
        return False
    if clause.stance is Stance.ASSERTS_IF:
        return True
    if clause.opener in ("conclusion", "retraction") or not words.WOULD.search(clause.words):
        return False
    # "It would be 7" and "I would say B" set no scene.
    return not words.SETS_NO_SCENE.fullmatch(claim.lead_in) or (clause.opener is None and not clause.opens_sentence)


def _is_firm(claim: Claim, context: Context) -> bool:
    """Whether a claim is an answer, and cannot be a step on the way to one."""
    is_in_question = context.mode in (Mode.CHECKING, Mode.DOUBTING)
    if context.kind.is_worked_out and not is_in_question:
        return claim.force is Force.STATED
    return claim.force >= Force.POINTED


def _relate_hypothetical(earlier: Claim, claim: Claim, context: Context) -> Relation:
    clause = claim.clause
    if earlier.clause.stance is clause.stance is Stance.ASSERTS_IF and earlier.force is claim.force is Force.STATED:
        return Relation.HEDGES
    if _is_firm(earlier, context):
        return Relation.LEAVES
    is_unreal = clause.stance is Stance.SUPPOSES or bool(words.WOULD.search(clause.words))
    if not is_unreal and (claim.force is Force.STATED or "=" in clause.text):
        return Relation.REPLACES
    if clause.stance is Stance.SUPPOSES and not claim.is_boxed:
        return Relation.LEAVES
    if context.kind.is_worked_out and _is_working(earlier) and _is_working(claim):
        return Relation.REPLACES
    if not context.kind.is_worked_out:
        return Relation.LEAVES if earlier.force is Force.CONCLUDED else Relation.STANDS_BESIDE
    if _echoes(earlier, context) or earlier.force is Force.POINTED:
        return Relation.CONTESTS if "=" in clause.text or not is_unreal else Relation.LEAVES
    return Relation.CONTESTS if earlier.force is Force.CONCLUDED and not claim.is_boxed else Relation.REPLACES


def _relate_statement(earlier: Claim, claim: Claim, context: Context) -> Relation:
    if not _is_firm(earlier, context) or context.mode is Mode.DOUBTING or _is_revised(earlier, claim):
        return Relation.REPLACES
    # An option's text somewhere in such a sentence is no new answer.
    if claim.answer.text and not (claim.is_direct or claim.is_marked or context.kind.is_worked_out):
        return Relation.LEAVES
    # "In the opposite case, the answer is A" may be about that case alone.
    if claim.clause.opener is None and words.SETS_A_SCENE.match(claim.lead_in) and not claim.is_boxed:
        return Relation.LEAVES if words.ANOTHER_CASE.search(claim.lead_in) else Relation.CONTESTS
    return Relation.REPLACES


def _relate_to_firm_answer(earlier: Claim, claim: Claim, context: Context) -> Relation:
    clause, is_worked_out = claim.clause, context.kind.is_worked_out
    is_pointed = claim.force is Force.POINTED
    could_be_an_answer = is_pointed or (claim.ends_clause and (is_worked_out or claim.is_marked))
    if is_pointed and context.mode in (Mode.CHECKING, Mode.DOUBTING):
        return Relation.REPLACES
    if clause.in_list:
        return Relation.STANDS_BESIDE if is_pointed else Relation.LEAVES
    if could_be_an_answer and _is_revised(earlier, claim):
        is_plain = is_pointed or not is_worked_out or words.IS_BEFORE.search(claim.lead_in[-_NEARBY:])
        return Relation.REPLACES if is_plain else Relation.CONTESTS
    if claim.is_marked and not claim.is_direct and context.mode is Mode.WORKING and _is_revised(earlier, claim):
        return Relation.CONTESTS
    if context.mode in (Mode.CHECKING, Mode.DOUBTING):
        if claim.force is Force.CONCLUDED or (could_be_an_answer and not is_worked_out):
            return Relation.REPLACES
        return Relation.CONTESTS if is_worked_out else Relation.LEAVES
    if context.mode is not Mode.WORKING:
        return Relation.STANDS_BESIDE if is_pointed else Relation.LEAVES
    if words.FIRST_PERSON.search(clause.words) and (is_pointed or (could_be_an_answer and not is_worked_out)):
        return Relation.REPLACES
    if is_worked_out:
        return Relation.CONTESTS if claim.is_bare and clause.is_last and "=" not in clause.text else Relation.LEAVES
    if earlier.force is Force.POINTED and is_pointed:
        return Relation.REPLACES if clause.opener == "conclusion" else Relation.STANDS_BESIDE
    is_last_word = claim.answer.text and claim.is_marked and could_be_an_answer and (is_pointed or clause.is_last)
    return (
        Relation.CONTESTS
        if is_last_word and not words.COMPARED_WITH.search(claim.lead_in[-_NEARBY:])
        else Relation.LEAVES
    )


def _relate_step(earlier: Claim, claim: Claim, context: Context) -> Relation:
    """In working, a later value replaces an earlier one, unless it is only a remark on the answer."""
    if claim.force is not Force.MENTIONED or _is_revised(earlier, claim):
        return Relation.REPLACES
    if context.mode is Mode.EXPLAINING:
        is_said_again = claim.lead_in and claim.lead_in == earlier.lead_in
        return Relation.REPLACES if is_said_again else Relation.LEAVES
    if words.NEXT_STEP.search(claim.clause.text.lower()):
        return Relation.REPLACES
    echoes = context.question.echoes_in(claim.clause.words)
    if echoes < _echoes(earlier, context):
        return Relation.LEAVES
    # After a worked-out result, a number from nowhere may be a last step in the head, or something else.
    unit = re.search(r"[a-z]{3,4}", claim.clause.words[claim.end : claim.end + _NEARBY])
    counts_something_else = unit and context.question.text and unit[0] not in context.question.text
    if echoes or not (_is_working(earlier) and counts_something_else):
        return Relation.REPLACES
    return Relation.LEAVES if words.FIRST_PERSON.search(claim.clause.words) else Relation.CONTESTS


def _relate_mention(earlier: Claim, claim: Claim, context: Context) -> Relation:
    clause = claim.clause
    if claim.force is Force.MENTIONED and context.mode is Mode.EXPLAINING:
        return Relation.LEAVES
    concludes = clause.opener == "conclusion" or (claim.force >= Force.CONCLUDED and clause.is_last)
    if concludes and claim.force >= earlier.force:
        return Relation.REPLACES
    if context.kind.comes_first and claim.force == earlier.force:
        return Relation.LEAVES
    return Relation.STANDS_BESIDE


def _is_revised(earlier: Claim, claim: Claim) -> bool:
    """Whether words such as "sorry" or "that is mistaken" stand between two claims."""
    clause = claim.clause
    between = clause.reply[max(earlier.clause.end, clause.end - _NEARBY) : clause.end].lower()
    return bool(words.REVISION.search(between)) and not words.OTHERS_VIEW.search(between)


def _is_working(claim: Claim) -> bool:
    """Whether a claim's clause works out a sum."""
    return bool(_WORKING.search(claim.clause.text[:_NEARBY]))


def _echoes(claim: Claim, context: Context) -> int:
    """Return how many of the question's words a claim takes up, if it could be the answer in a sentence."""
    if _is_working(claim) or context.question.gives(claim.answer.text):
        return 0
    return context.question.echoes_in(claim.clause.words)
