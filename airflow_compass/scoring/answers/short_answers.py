"""Reading a short free-form answer, which a reply may give alone or inside a sentence."""

import re
from collections.abc import Sequence

from airflow_compass.scoring.answers import markup
from airflow_compass.scoring.answers import vocabulary as words
from airflow_compass.scoring.answers.answer import UNCLEAR, Answer
from airflow_compass.scoring.answers.clauses import ASIDE, Stance, split_clauses
from airflow_compass.scoring.answers.kinds.numbers import Numbers
from airflow_compass.scoring.answers.kinds.phrases import Phrases
from airflow_compass.scoring.answers.numerals import parse_number
from airflow_compass.scoring.answers.reader import Reading, read_answer
from airflow_compass.scoring.answers.words import normal_words

_ANSWER_LABEL = re.compile(
    r"^[\s*#]*+(?:(?:the )?(?:final )?answer(?: is\b[*:]*|\**:)|答案(?:是|为)?[:：]|答案[是为])", re.I
)
_NEXT_QUESTION = re.compile(r"\n[ #*]{0,9}(?:Question|Q|Problem|问题|题目) ?\d*[*]*[:：]")
_SIGN_OF_A_SENTENCE = re.compile(
    r"\b(?:is|are|was|were|has|have|had|did|would|it's|that's|think|believe|not|he|she|it|they)\b"
    rf"|, (?:the|an?|which|who|in|of course|i)\b|[({ASIDE}—=]|: |[是在为了]|(?:\S{{1,30}} ){{4}}\S{{1,30}}[.!?][\"']?$"
)


def whole_reply(reply: str) -> str:
    """Return a reply as the benchmarks' authors read it: all of it, but for a label and an invented question."""
    return _ANSWER_LABEL.sub("", before_next_question(reply)).strip()


def before_next_question(reply: str) -> str:
    """Return the reply up to a question that the model went on to invent."""
    return _NEXT_QUESTION.split(reply.lstrip(), maxsplit=1)[0]


def read_short_answer(reply: str, question: str, accepted: Sequence[str], *, match_case: bool = False) -> Answer:
    """Return the few words that a reply commits to. Those of a reply that holds nothing else are all of it.

    A reference that the reply names only later, after something else that looks like its answer, makes it unclear.
    """
    whole = whole_reply(reply)
    # Such a reply is the answer whatever its words, which may read like a reason or a refusal.
    if normal_words(whole) in [normal_words(reference) or [reference] for reference in accepted] or whole in accepted:
        return Answer(whole)
    kind = Phrases(question, accepted, match_case=match_case)
    text = markup.plain(reply)
    if phrase := _phrase_alone(text, kind):
        return Answer(whole if markup.normal_characters(whole) == phrase else phrase)
    values = {parse_number(reference): reference for reference in accepted}
    if None not in values and "=" in text:
        # A number that is worked out comes last, where a name comes first.
        number = read_answer(reply, Numbers(question), question=question)
        return Answer(values.get(parse_number(number.text), number.text)) if number.text else number
    reading = Reading(text, kind, question)
    answer = reading.outcome(cut_off=False)
    if kind.is_accepted(answer.text) or answer == Answer(None):
        return answer
    if any(map(kind.is_accepted, reading.affirmed_values)) and not reading.is_stated:
        return UNCLEAR
    # Where no reference is in it, no reading could earn credit, so there is nothing to be unclear about.
    return Answer(whole_reply(text)[:200]) if answer.unclear else answer


def _phrase_alone(text: str, kind: Phrases) -> str | None:
    """Return the reply's one clause if that is no sentence."""
    clauses = split_clauses(whole_reply(text), kind.literals)
    clause = next(clauses, None)
    if clause is None or next(clauses, None) or clause.stance is not Stance.ASSERTS:
        return None
    if _SIGN_OF_A_SENTENCE.search(clause.words) or words.STATEMENT.search(clause.words):
        return None
    is_short_sentence = (
        clause.text.endswith(".") and clause.text.count(" ") >= 3 and kind.takes_up_question(clause.text)
    )
    if is_short_sentence or kind.is_number_with_asked_unit(clause.text):
        return None
    return clause.text.replace(markup.BOX_OPEN, "").replace(markup.BOX_CLOSE, "")
