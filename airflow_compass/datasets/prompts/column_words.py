"""What the words of a column's name say about it, where the name is none of the usual ones."""

import re
import unicodedata

from airflow_compass.datasets.nested import path_steps
from airflow_compass.datasets.rows import column_key


def _word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


TRUTH_WORDS = _word_set("true truth groundtruth gt correct expected gold golden ideal")
"""They mark a reference whatever they describe, as in expected_city."""
HINT_WORDS = _word_set("reference ref target desired oracle")
"""They mark a reference in target_sql, but not in target_word."""
PRAISE_WORDS = _word_set("right real actual best accepted canonical official standard human annotated ground")
"""They mark a reference only before a word for an answer."""
ANSWER_WORDS = _word_set("answer ans output result response reply completion label class value solution choice option")
WRITTEN_ANSWER_WORDS = _word_set("text translation summary sql query")
INPUT_WORDS = _word_set(
    "text sentence content body review tweet post message email utterance dialogue transcript code snippet table "
    "premise hypothesis claim statement abstract headline input src"
)
_BOOKKEEPING_WORDS = _word_set(
    "id uid uuid qid guid idx index row hash unnamed split timestamp created updated "
    "annotator rater worker author reviewer labeler model generator score rating confidence latency token "
    "explanation rationale reasoning reason justification difficulty"
)
_DESCRIPTIVE_WORDS = _word_set(
    "language lang locale audience level type kind format style tone domain topic subject dataset task tag meta "
    "metadata source citation context passage doc document chunk evidence paragraph page section title fact "
    "time date duration cost size step tool count num rate probability length len line key version "
    "note remark url uri link path file filename"
)

_TRUTH = "|".join(sorted({*TRUTH_WORDS, "reference", "target", "desired", "正确", "标准", "参考"}))
_ANSWER = "|".join(sorted({*ANSWER_WORDS, "final", "答案", "回答"}))
_TRUTH_NAME = re.compile(rf"(?:y|{_ANSWER})?s?(?:{_TRUTH}){{1,2}}(?:{_ANSWER}){{0,2}}s?\d*")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+")


def name_words(path: str) -> list[str]:
    """Return the words of a column's name, or of a field's, in lower case and without a plural's s."""
    words = [word.casefold() for word in _WORD.findall(unicodedata.normalize("NFKC", path_steps(path)[-1]))]
    return [word if word.endswith("ss") or word in ("is", "was", "has", "ans") else _singular(word) for word in words]


def states_truth(path: str) -> bool:
    """Tell whether a name says "the right answer" and no more, as true_answer, expectedResult and y_true do."""
    key = column_key(path_steps(path)[-1])
    # By itself, that is as often a list of citations.
    return key != "references" and bool(_TRUTH_NAME.fullmatch(key))


def is_bookkeeping(path: str) -> bool:
    """Tell whether a name is that of an id, an explanation or the like, on which no right answer depends."""
    words = name_words(path)
    return not words or words[-1] in _BOOKKEEPING_WORDS or words[0] in ("id", "created", "updated", "annotator")


def is_descriptive(path: str) -> bool:
    """Tell whether a name is that of a fact about the row, as target_language and reference_url are."""
    return is_bookkeeping(path) or name_words(path)[-1] in _DESCRIPTIVE_WORDS


def _singular(word: str) -> str:
    return word if word == "hypothesis" else word.removesuffix("s")
