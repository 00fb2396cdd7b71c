"""Reading a short free-form answer, which a reply may give alone or inside a sentence."""

import re
from collections.abc import Sequence

from airflow_compass.records import LETTERS
from airflow_compass.scoring.answers import markup
from airflow_compass.scoring.answers import vocabulary as words
from airflow_compass.scoring.answers.answer import NO_ANSWER, UNCLEAR, Answer
from airflow_compass.scoring.answers.clauses import ASIDE, Stance, split_clauses
from airflow_compass.scoring.answers.kinds.labels import Labels, known_labels
from airflow_compass.scoring.answers.kinds.numbers import Numbers
from airflow_compass.scoring.answers.kinds.phrases import Phrases, SameText
from airflow_compass.scoring.answers.kinds.polar import Polar, opposites_of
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
_SENTENCE = re.compile(r"(?:[^.?!。\n]|[.?!](?=\S))++[.?!。]?")
_SHORTEST_COPY = 20
_LONGEST_SHOWN = 200


def whole_reply(reply: str) -> str:
    """Return a reply as the benchmarks' authors read it: all of it, but for a label and an invented question."""
    return _ANSWER_LABEL.sub("", before_next_question(reply)).strip()


def before_next_question(reply: str) -> str:
    """Return the reply up to a question that the model went on to invent."""
    return _NEXT_QUESTION.split(reply.lstrip(), maxsplit=1)[0]


def read_short_answer(
    reply: str,
    prompt: str,
    accepted: Sequence[str],
    *,
    labels: Sequence[str] = (),
    is_same: SameText | None = None,
) -> Answer:
    """Return the few words that a reply commits to. Where they are a reference, they are written as that is.

    Args:
        reply: The reply, without its reasoning.
        prompt: What was asked, with its instructions.
        accepted: The references.
        labels: The answers that there are, if they are few. Those that the prompt lists are added.
        is_same: Whether some words count as a reference. Default: case, accents and marks make no difference.
    """
    whole = whole_reply(reply)
    # Such a reply is the answer whatever its words, which may read like a reason or a refusal.
    if _is_reference(whole, accepted, is_same):
        return Answer(whole)
    own_words = _without_copied_text(reply, prompt)
    answer = _read_label(own_words, prompt, accepted, labels) or _read_phrase(own_words, prompt, accepted, is_same)
    if answer.text is None and own_words != reply:
        # The answer may be somewhere in what it copied, or it may just have echoed the prompt.
        return UNCLEAR
    return answer


def _is_reference(text: str, accepted: Sequence[str], is_same: SameText | None) -> bool:
    if is_same:
        return any(is_same(text, reference) for reference in accepted)
    return text in accepted or normal_words(text) in [normal_words(reference) or None for reference in accepted]


def _without_copied_text(reply: str, prompt: str) -> str:
    """Remove what a reply copies from the prompt. One sentence of a passage stays, since it may be the answer."""
    asked = {sentence.strip() for sentence in _SENTENCE.findall(prompt)}
    copied = {sentence.strip() for sentence in _SENTENCE.findall(reply)} & asked
    copied = {sentence for sentence in copied if len(sentence) >= _SHORTEST_COPY}
    is_all_of_it = reply.strip() in (prompt.strip(), prompt.strip().rpartition("\n")[2])
    if len(copied) < 2 and not is_all_of_it and not any(sentence.endswith("?") for sentence in copied):
        return reply
    return _SENTENCE.sub(lambda sentence: "" if sentence[0].strip() in asked else sentence[0], reply)


def _read_label(reply: str, prompt: str, accepted: Sequence[str], labels: Sequence[str]) -> Answer | None:
    """Read a reply to a question that has only a few answers, or return None if it is no such question."""
    spelling = {reference.lower(): reference for reference in accepted}
    opposites = opposites_of(accepted[0])
    known = known_labels(prompt, accepted[0], labels)
    if opposites and {*spelling, *known, *map(str.lower, labels)} <= set(opposites):
        label, is_unclear = read_answer(reply, Polar(opposites), question=prompt)
    elif any(label in reply.lower() for label in known):
        letter, is_unclear = read_answer(reply, Labels(known, prompt), question=prompt)
        label = letter and known[LETTERS.index(letter)]
    else:
        return None
    return Answer(spelling.get(label or "", label), is_unclear)


def _read_phrase(reply: str, prompt: str, accepted: Sequence[str], is_same: SameText | None) -> Answer:
    kind = Phrases(prompt, accepted, is_same)
    text = markup.plain(reply)
    if phrase := _phrase_alone(text, kind):
        whole = whole_reply(reply)
        return Answer(whole if markup.normal_characters(whole) == phrase else phrase)
    values = {parse_number(reference): reference for reference in accepted}
    if None not in values and "=" in text:
        # A number that is worked out comes last, where a name comes first.
        number = read_answer(reply, Numbers(prompt), question=prompt)
        return Answer(values.get(parse_number(number.text), number.text)) if number.text else number
    reading = Reading(text, kind, prompt)
    answer = reading.outcome(cut_off=False)
    if kind.is_accepted(answer.text) or answer == NO_ANSWER:
        return answer
    # It names a reference, but only after something else that looks like its answer.
    if any(map(kind.is_accepted, reading.affirmed_values)) and not reading.is_stated:
        return UNCLEAR
    # Where no reference is in it, no reading could earn credit, so there is nothing to be unclear about.
    return Answer(whole_reply(text)[:_LONGEST_SHOWN]) if answer.unclear else answer


def _phrase_alone(text: str, kind: Phrases) -> str | None:
    """Return the reply's one clause if that is no sentence. All of it is then the answer."""
    clauses = split_clauses(whole_reply(text), kind.literals)
    clause = next(clauses, None)
    if clause is None or next(clauses, None) or clause.stance is not Stance.ASSERTS:
        return None
    if _SIGN_OF_A_SENTENCE.search(clause.words) or words.STATEMENT.search(clause.words):
        return None
    phrase = clause.text
    is_short_sentence = phrase.endswith(".") and phrase.count(" ") >= 3 and kind.takes_up_question(phrase)
    if is_short_sentence or kind.adds_only_context(phrase):
        return None
    return phrase.replace(markup.BOX_OPEN, "").replace(markup.BOX_CLOSE, "")
