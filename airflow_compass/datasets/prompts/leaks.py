"""Refuses a user's prompt that shows the reference through another column than the references' own."""

from collections.abc import Iterable

from airflow_compass.datasets.nested import path_steps
from airflow_compass.datasets.prompts.column_words import states_truth
from airflow_compass.datasets.prompts.messages import closing_reply
from airflow_compass.datasets.prompts.reference_forms import CellReferences, final_answer
from airflow_compass.datasets.prompts.usual_columns import REFERENCE_COLUMNS, UsualColumns, is_among
from airflow_compass.errors import InputError
from airflow_compass.fields import as_text


def refuse_leaks(columns: UsualColumns, shown: Iterable[str], references: CellReferences) -> None:
    """Fail if a shown column gives every row's reference: as a copy, a closing reply or a worked solution's result."""
    for column in sorted(set(shown) - set(references.columns)):
        may_be_a_copy = is_among(path_steps(column)[-1], REFERENCE_COLUMNS) or states_truth(column)
        if all(_gives(row.peek(column), references.read(row), may_be_a_copy=may_be_a_copy) for row in columns.rows):
            raise InputError(f"{columns.file}: the prompt shows {{{column}}}, which holds the answer. Take it out.")


def _gives(cell: object, reference: object, *, may_be_a_copy: bool) -> bool:
    text, answer = as_text(cell).strip(), as_text(reference).strip()
    if not answer:
        return False
    if text == answer:
        return may_be_a_copy
    return answer in (closing_reply(cell), final_answer(text))
