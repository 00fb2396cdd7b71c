"""Finds columns with unusual names, such as true_answer, that may hold the reference in place of a usual one."""

from collections.abc import Collection

from airflow_compass.datasets.nested import is_empty, path_steps
from airflow_compass.datasets.prompts.column_words import (
    ANSWER_WORDS,
    HINT_WORDS,
    PRAISE_WORDS,
    TRUTH_WORDS,
    WRITTEN_ANSWER_WORDS,
    is_descriptive,
    name_words,
    states_truth,
)
from airflow_compass.datasets.prompts.usual_columns import TRUTH_COLUMNS, UsualColumns, is_among
from airflow_compass.fields import as_text

_FLAGS = {"true", "false", "yes", "no", "y", "n", "0", "1", "0.0", "1.0"}
# Under these names, an earlier model's replies are as common as references.
_REPLY_COLUMNS = ("output", "outputs", "response", "completion")
_MODELS_REPLY_COLUMNS = ("actual_output", "actual_response", "actual_result")


def stated_references(columns: UsualColumns, taken: Collection[str]) -> list[str]:
    """Return the free columns whose names say "the right answer" and no more."""
    return [path for path in _free_columns(columns, taken) if states_truth(path) and not _is_grade(columns, path)]


def rival_references(columns: UsualColumns, usual: str, *, taken: Collection[str], has_options: bool) -> list[str]:
    """Return the free columns that could hold the reference as well as the column `usual` could."""
    is_doubtful = not (states_truth(usual) or is_among(path_steps(usual)[-1], TRUTH_COLUMNS))
    rivals = []
    for path in _free_columns(columns, {*taken, usual}):
        is_named_so = states_truth(path) or (is_doubtful and _suggests_truth(columns, path, usual, has_options))
        # Beside yes-or-no answers, a column of flags may be either their grades or the right ones.
        if is_named_so and (not _is_grade(columns, path) or _holds_flags(columns, usual)):
            rivals.append(path)
    return rivals


def _free_columns(columns: UsualColumns, taken: Collection[str]) -> list[str]:
    return [path for path in columns.other_than_inputs() if path not in taken and columns.is_filled(path)]


def _suggests_truth(columns: UsualColumns, path: str, usual: str, has_options: bool) -> bool:
    ordered_words = name_words(path)
    words = set(ordered_words)
    is_option_number = has_options and not words.isdisjoint({"index", "idx", "id", "key"})
    if (is_descriptive(path) and not is_option_number) or is_among(path_steps(path)[-1], _MODELS_REPLY_COLUMNS):
        return False
    if words & TRUTH_WORDS:
        return True
    if words & HINT_WORDS:
        names_an_answer = bool(words & (ANSWER_WORDS | WRITTEN_ANSWER_WORDS))
        return names_an_answer or is_among(path_steps(usual)[-1], _REPLY_COLUMNS) or _ever_agree(columns, path, usual)
    return bool(words & PRAISE_WORDS) and ordered_words[-1] in ANSWER_WORDS


def _ever_agree(columns: UsualColumns, first: str, second: str) -> bool:
    return any(not is_empty(row.peek(first)) and row.peek(first) == row.peek(second) for row in columns.rows)


def _is_grade(columns: UsualColumns, path: str) -> bool:
    """Tell whether a column such as is_correct says of something else whether it is right."""
    words = name_words(path)
    if not words:
        return False
    is_predicate = words[0] in ("is", "was", "has") or words[-1] in ("correct", "right")
    return is_predicate and _holds_flags(columns, path)


def _holds_flags(columns: UsualColumns, path: str) -> bool:
    cells = (row.peek(path) for row in columns.rows)
    return all(is_empty(cell) or as_text(cell).strip().casefold() in _FLAGS for cell in cells)
