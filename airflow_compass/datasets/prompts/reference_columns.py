"""Finds the column of a user's file that holds the references, and stops where two could."""

from collections.abc import Collection, Sequence

from airflow_compass.datasets.nested import parse_cell, path_steps
from airflow_compass.datasets.prompts.messages import closing_reply
from airflow_compass.datasets.prompts.options import named_positions
from airflow_compass.datasets.prompts.promptfoo import assertion_columns, columns_in_assertions
from airflow_compass.datasets.prompts.rival_references import rival_references, stated_references
from airflow_compass.datasets.prompts.usual_columns import (
    INSTRUCTION_COLUMNS,
    REFERENCE_COLUMNS,
    TRUTH_COLUMNS,
    UsualColumns,
    is_among,
)
from airflow_compass.datasets.rows import Row
from airflow_compass.errors import InputError
from airflow_compass.fields import as_text

# These hold the reference only in a file that has no better column.
_LAST_RESORTS = ("completion", "final_answer", "solution", "references", "target_text", "answer_idx", "answer_index")


def find_reference_column(
    columns: UsualColumns, *, taken: Collection[str], options: Sequence[str], is_needed: bool
) -> str | None:
    """Return the one column that holds the references, or None if the file has none.

    Args:
        columns: The file's columns.
        taken: The columns to which the spec gives another use, such as those that its prompt shows.
        options: The columns that may hold options.
        is_needed: Whether the dataset cannot do without references.

    Raises:
        InputError: Several columns could hold the references, and they differ.
    """
    candidates = _candidates(columns)
    if not candidates and is_needed:
        last_resort = _last_resort(columns)
        candidates = [last_resort] if last_resort else stated_references(columns, taken)
    candidates = [column for column in candidates if columns.is_filled(column)] or candidates[:1]
    # A prompt that shows ground_truth is a mistake, and no sign that the reference stands elsewhere.
    free = [column for column in candidates if column not in taken or is_among(_field(column), TRUTH_COLUMNS)]
    candidates = free or candidates[:1]
    rivals = []
    if candidates and not assertion_columns(columns):
        rivals = rival_references(columns, candidates[0], taken={*taken, *candidates}, has_options=bool(options))
        candidates += rivals
    if options and len(candidates) > 1:
        candidates = [column for column in candidates if _names_options(columns.rows, options, column)] or candidates
    for rival in candidates[1:]:
        if row := next((row for row in columns.rows if _differ(row, candidates[0], rival, options)), None):
            likelier = [column for column in candidates if is_among(_field(column), TRUTH_COLUMNS) or column in rivals]
            raise _ambiguity(row, candidates, (likelier or candidates)[0])
    return candidates[0] if candidates else None


def refuse_rivals_of_closing_replies(columns: UsualColumns, messages: str, *, taken: Collection[str]) -> None:
    """Fail if a column such as expected_city could hold the reference as well as the conversations' last replies."""
    for rival in rival_references(columns, messages, taken=taken, has_options=False):
        for row in columns.rows:
            if _as_words(row.peek(rival)) != _as_words(closing_reply(row.peek(messages))):
                raise _ambiguity(row, [messages, rival], rival)


def _ambiguity(row: Row, candidates: Sequence[str], likeliest: str) -> InputError:
    names = " and ".join(map(repr, candidates))
    return InputError(
        f"{row.file}: the columns {names} could each hold the reference, and they differ on {row.place}. "
        f"Name the right one in the spec, such as answer: {likeliest}."
    )


def _candidates(columns: UsualColumns) -> list[str]:
    assertions = assertion_columns(columns)
    # The further assertions and the variables in them belong to the first, and are no rivals of it.
    parts = {*assertions[1:], *columns_in_assertions(columns)}
    usual = [column for column in columns.detect_all(*REFERENCE_COLUMNS) if column not in parts]
    outputs = [path for path in columns.outputs.values() if is_among(_field(path), REFERENCE_COLUMNS)]
    outputs += [path for field, path in columns.outputs.items() if is_among(field, REFERENCE_COLUMNS)]
    outputs = outputs or list(columns.outputs.values())
    if outputs or assertions:
        usual = [column for column in usual if column not in columns.inputs.values()]
    return list(dict.fromkeys([*assertions[:1], *usual, *outputs]))


def _last_resort(columns: UsualColumns) -> str | None:
    # Beside an instruction, as in Dolly, a response is the reference. In Ragas and in logs it is an earlier model's.
    if columns.detect(*INSTRUCTION_COLUMNS):
        return columns.detect("response", *_LAST_RESORTS)
    return columns.detect(*_LAST_RESORTS)


def _field(path: str) -> str:
    return path_steps(path)[-1]


def _names_options(rows: Sequence[Row], options: Sequence[str], column: str) -> bool:
    return sum(bool(named_positions(row, options, row.peek(column))) for row in rows) >= len(rows) / 2


def _differ(row: Row, first: str, second: str, options: Sequence[str]) -> bool:
    """Tell whether two cells give different references. B and the text of option B do not."""
    cells = [row.peek(first), row.peek(second)]
    if _as_words(cells[0]) == _as_words(cells[1]):
        return False
    return not options or named_positions(row, options, cells[0]).isdisjoint(named_positions(row, options, cells[1]))


def _as_words(cell: object) -> list[str]:
    value = parse_cell(cell)
    return as_text(value[0] if isinstance(value, list) and len(value) == 1 else value).split()
