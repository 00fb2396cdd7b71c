"""Finds the columns of a user's file that neither reach the model nor hold the reference."""

from collections.abc import Collection, Iterator

from airflow_compass.datasets.files.vlmevalkit import ROTATIONS_COLUMN
from airflow_compass.datasets.nested import contains_path
from airflow_compass.datasets.prompts import usual_columns
from airflow_compass.datasets.prompts.promptfoo import variable_columns
from airflow_compass.datasets.prompts.usual_columns import UsualColumns

_MEANT_FOR_THE_MODEL = (
    *usual_columns.SYSTEM_COLUMNS,
    *usual_columns.INSTRUCTION_COLUMNS,
    *usual_columns.HISTORY_COLUMNS,
    *usual_columns.CONTEXT_COLUMNS,
    *usual_columns.PASSAGES_COLUMNS,
    *usual_columns.CONVERSATION_COLUMNS,
    *usual_columns.OPTIONS_COLUMNS,
    "input",
)


def unused_columns(columns: UsualColumns, used: Collection[str]) -> list[str]:
    """Return the columns that are not used. Of an object that is used in part, return the other fields."""

    def unused_within(path: str) -> Iterator[str]:
        if any(contains_path(other, path) for other in used):
            return
        if not any(contains_path(path, other) for other in used):
            yield path
            return
        for field in columns.fields_of(path):
            yield from unused_within(f"{path}.{field}")

    return [path for name in columns.names if name != ROTATIONS_COLUMN for path in unused_within(name)]


def unsent_inputs(columns: UsualColumns, unused: Collection[str]) -> list[str]:
    """Return those of the unused columns whose names say that they are meant for the model."""
    declared = columns.inputs or variable_columns(columns)
    inputs = dict.fromkeys([*columns.detect_all(*_MEANT_FOR_THE_MODEL), *declared.values()])
    return [path for path in inputs if any(contains_path(name, path) for name in unused) and columns.is_filled(path)]
