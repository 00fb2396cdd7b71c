"""One of a few labels, such as those that the question "Is this about billing or shipping?" offers."""

import re
from collections.abc import Sequence

from airflow_compass.records import LETTERS
from airflow_compass.scoring.answers import vocabulary as words
from airflow_compass.scoring.answers.answer import UNCLEAR, Answer
from airflow_compass.scoring.answers.clauses import ASIDE, Clause
from airflow_compass.scoring.answers.kinds.base import Group, Mention
from airflow_compass.scoring.answers.kinds.options import Options

_QUOTES = "[\"'`*]{0,2}"
_LIST_MARK = re.compile(rf"({_QUOTES}(?:,? or |,? and |, ?| ?[/|] ?|、|或|\n[-*] ){_QUOTES})")
_OFFERS_A_CHOICE = re.compile(r"or|[/|或\n]")
# Shorter labels, such as "Co" and "US", turn into other words in lower case.
_PLAIN_LABEL = re.compile(r"\w[\w -]{2,40}|[^\x00-\x7f]{2}")
# In "Which is larger, Mars or Venus?", the list starts after the comma.
_ASKS = re.compile(r"\b(?:which|who|what)\b[^.?:]*$")
_FIELD = re.compile(r"\w+(?: \w+)?: ")
_ONE_MORE_ITEM = re.compile(rf"(?:,|/| {words.AND}| {words.OR}) ?(?!too|then|please)\w+(?:\W*$|,| {words.AND})")
_NAME_BEFORE = re.compile(r"(?!The |An? |Definitely |Probably |Likely |Mostly |Clearly )\b[A-Z][a-z]+ $")
_SEARCHED = 4000


def known_labels(prompt: str, reference: str, labels: Sequence[str]) -> list[str]:
    """Return, in lower case, a dataset's labels and those that the prompt lists beside the reference.

    There are none if they could not be told from each other, or from other words, in a sentence.
    """
    if len({label.lower() for label in labels}) < len(labels):
        return []
    known = list(dict.fromkeys([*map(str.lower, labels), *_offered(prompt[:_SEARCHED].lower(), reference.lower())]))
    is_usable = reference.lower() in known and len(known) <= len(LETTERS) and all(map(_PLAIN_LABEL.fullmatch, known))
    return known if is_usable else []


class Labels(Options):
    """One of some labels, which have no letters of their own. The answer is the letter of its place among them."""

    def mentions(self, clause: Clause, *, announced: bool) -> list[Mention]:
        mentions = []
        for mention in self._named_by_text(clause.text.lower()):
            # "Technical Support" is not "Support".
            ends_a_name = clause.text[mention.start].isupper() and _NAME_BEFORE.search(
                clause.text[max(mention.start - 30, 0) : mention.start]
            )
            if clause.words[mention.start] != ASIDE and not ends_a_name:
                mentions.append(mention)
        return mentions

    def combine(self, group: Group, clause: Clause) -> Answer:
        if len(group.values) == 1 and _ONE_MORE_ITEM.match(clause.words, group.end):
            return UNCLEAR
        return super().combine(group, clause)

    def opens_reply(self, group: Group, clause: Clause) -> bool:
        # As in "Sentiment: neutral".
        return bool(_FIELD.fullmatch(clause.words, 0, group.start)) and not clause.words[group.end :].strip(" .!")


def _offered(prompt: str, reference: str) -> list[str]:
    """Return the items of a list in the prompt that offers a choice and has the reference."""
    pieces = _LIST_MARK.split(prompt)
    texts, marks = pieces[::2], pieces[1::2]
    items: list[str] = []
    is_a_choice = False
    for index, mark in enumerate(marks):
        before, after = texts[index], texts[index + 1]
        # The first and the last item of a list run on into the words around it.
        if not items and not (mark.startswith(",") and _ASKS.search(before)) and "\n" not in mark:
            items.append(_edge_item(re.split(r"[^\w -]", before)[-1], reference, at_end=True))
        goes_on = bool(_PLAIN_LABEL.fullmatch(after)) and after.count(" ") <= 2 and index + 1 < len(marks)
        items.append(after if goes_on else _edge_item(re.split(r"[^\w -]", after)[0], reference, at_end=False))
        is_a_choice = is_a_choice or bool(_OFFERS_A_CHOICE.search(mark)) or ":" in before[-40:]
        if not goes_on:
            if is_a_choice and reference in items and len(items) > 1:
                return [item for item in items if item]
            items, is_a_choice = [], False
    return []


def _edge_item(phrase: str, reference: str, *, at_end: bool) -> str:
    """Return the list's item at one end of a phrase: the reference if that is there, or else as many words."""
    phrase_words, count = phrase.split(), len(reference.split())
    if not at_end and len(phrase_words) <= 2 and phrase_words[:count] != reference.split():
        return " ".join(phrase_words)
    return " ".join(phrase_words[-count:] if at_end else phrase_words[:count])
