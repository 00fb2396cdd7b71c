"""Tells whether a file with tools expects calls and where it has them, and refuses settings that do not fit that."""

import re
from collections.abc import Collection, Iterator, Sequence

from airflow_compass.datasets.prompts.call_messages import closing_calls
from airflow_compass.datasets.prompts.call_references import CallReferences, ClosingCalls, holds_calls, written_calls
from airflow_compass.datasets.prompts.dialogues import closes_with_replies
from airflow_compass.datasets.prompts.reference_columns import find_reference_column
from airflow_compass.datasets.prompts.reference_forms import CellReferences
from airflow_compass.datasets.prompts.rival_references import stated_references
from airflow_compass.datasets.prompts.usual_columns import CALL_COLUMNS, REFERENCE_COLUMNS, UsualColumns
from airflow_compass.errors import InputError
from airflow_compass.fields import as_text
from airflow_compass.records import PlannedScorer
from airflow_compass.scoring import open_scorer
from airflow_compass.scoring.pinned import compares_calls, with_parts
from airflow_compass.spec import DatasetSpec

_WORD = re.compile(r"\w+")


def detect_call_references(
    columns: UsualColumns,
    tools: Sequence[str],
    scorer: PlannedScorer | None,
    *,
    answer: str | None,
    messages: str | None,
    taken: Collection[str],
) -> CellReferences | None:
    """Return the reader of the expected calls, or None if the references are something else.

    Args:
        columns: The file's columns.
        tools: The columns of the tools.
        scorer: The scorer that the spec names.
        answer: The references' column, if the spec names it.
        messages: The column of messages.
        taken: The columns that have another use.

    Raises:
        InputError: The scorer needs calls and the file has none, or the reverse, or the file can be read in two ways.
    """
    must_be_calls = compares_calls(scorer)
    if not tools:
        if must_be_calls:
            raise InputError(
                f"{columns.file} offers the model no tools, which the tool_call scorer needs. List them in a column "
                "'tools' that neither the prompt nor ignore_columns names."
            )
        return None

    rows = columns.rows
    ends_in_calls = messages is not None and any(closing_calls(row.peek(messages)) for row in rows)
    column = answer or _find_call_column(columns, taken=taken)
    if column is None and messages and (ends_in_calls or (must_be_calls and closes_with_replies(rows, messages))):
        column = messages
    if column is None:
        if must_be_calls and not (column := find_reference_column(columns, taken=taken, options=(), is_needed=True)):
            raise InputError(
                f"{columns.file} has no column 'expected_calls'. {columns.suggest('expected_calls')} Name the column "
                "of the expected calls in the spec, as answer, or end each row's messages with the assistant's calls."
            )
        return CallReferences(column, tools) if column else None
    if not must_be_calls and not (ends_in_calls if column == messages else holds_calls(rows, column)):
        return None
    if not must_be_calls and not answer and (texts := _text_column(columns, taken)):
        if scorer:
            return None
        raise InputError(
            f"{columns.file}: the reference could be the calls in {column!r} or the text in {texts!r}. "
            f"Say which in the spec: scorer: tool_call, or answer: {texts}."
        )

    _require_scorer_for_calls(scorer, columns.file, column)
    if column == messages:
        references = _closing_calls(columns, column, tools, keeps_texts=bool(scorer) and not must_be_calls)
    elif scorer and scorer.is_users:
        # A user's function gets each cell as it is.
        return CellReferences(column)
    else:
        references = CallReferences(column, tools)
    references.notices += _unknown_arguments(columns, tools, scorer)
    return references


def refuse_settings_unfit_for_tools(spec: DatasetSpec, *, expects_calls: bool) -> None:
    """Fail if the settings of a file with tools ask for what cannot be done with them."""
    where = f"Dataset {spec.name!r}"
    if spec.uses_likelihoods:
        raise InputError(
            f"{where}: the method {spec.method} cannot offer tools. Use method: gen, or set ignore_columns: [tools]."
        )
    if not expects_calls:
        return
    if spec.shots or (spec.examples and spec.shots is None):
        raise InputError(
            f"{where}: its rows cannot be few-shot examples, since a call in a prompt needs its result, and the rows "
            "have none. Remove shots and examples, and write solved calls with their results into the messages."
        )
    if spec.answer_is:
        raise InputError(
            f"{where}: its reference is the list of all the calls that one reply must make, so answer_is does not "
            'apply. Remove it. An argument may list its right values, as in {"$any_of": ["Oslo", "OSL"]}.'
        )


def _find_call_column(columns: UsualColumns, *, taken: Collection[str]) -> str | None:
    """Return the one column that holds the expected calls, or None if the file has none.

    Raises:
        InputError: Several columns hold calls, and they differ.
    """
    usual = [*columns.detect_all(*CALL_COLUMNS, *REFERENCE_COLUMNS), *columns.outputs.values()]
    names = dict.fromkeys([*usual, *stated_references(columns, taken)])
    candidates = [column for column in names if column not in taken and holds_calls(columns.rows, column)]
    for rival in candidates[1:]:
        for row in columns.rows:
            if written_calls(row.peek(rival)) != written_calls(row.peek(candidates[0])):
                likeliest = next((column for column in candidates if "expect" in column.lower()), rival)
                raise InputError(
                    f"{row.file}: the columns {candidates[0]!r} and {rival!r} could each hold the expected calls, "
                    f"and they differ on {row.place}. Name the right one in the spec, such as answer: {likeliest}."
                )
    return candidates[0] if candidates else None


def _text_column(columns: UsualColumns, taken: Collection[str]) -> str | None:
    """Return a column with a reference's name that holds something other than calls."""
    names = [*columns.detect_all(*REFERENCE_COLUMNS), *stated_references(columns, taken)]
    filled = [column for column in names if column not in taken and columns.is_filled(column)]
    return next((column for column in filled if not holds_calls(columns.rows, column)), None)


def _require_scorer_for_calls(scorer: PlannedScorer | None, file: str, column: str) -> None:
    for part in with_parts(scorer) if scorer else ():
        opened = open_scorer(part)
        if opened.needs_reference and not opened.reads_calls and not opened.parts():
            raise InputError(
                f"{file}: {column!r} holds expected calls, which the {part.name} scorer cannot compare. "
                "Set scorer: tool_call, or name a column of texts as answer."
            )


def _unknown_arguments(columns: UsualColumns, tools: Sequence[str], scorer: PlannedScorer | None) -> Iterator[str]:
    """Yield a notice for each argument that the scorer's settings name and no tool has, since it has no effect."""
    for part in with_parts(scorer) if scorer else ():
        for setting in ("free_text", "any_order") if part.name == "tool_call" else ():
            for name in part.settings.get(setting, ()):
                words = set(_WORD.findall(name))
                texts = (as_text(row.peek(column)) for row in columns.rows for column in tools)
                if not any(words <= set(_WORD.findall(text)) for text in texts):
                    yield f"no tool has the argument {name!r}, which the scorer's {setting} names. Check its spelling."


def _closing_calls(columns: UsualColumns, messages: str, tools: Sequence[str], *, keeps_texts: bool) -> CallReferences:
    references = ClosingCalls(messages, tools, keeps_texts=keeps_texts)
    if not any(closing_calls(row.peek(messages)) for row in columns.rows):
        references.notices.append(
            "every conversation ends in text, so each expects no call. To test a call, end the messages with it."
        )
    return references
