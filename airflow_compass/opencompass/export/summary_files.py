"""Writing the summary table as summary/summary_TIME.csv, .md and .txt."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from airflow_compass.opencompass.export.safe_names import (
    for_csv,
    for_markdown,
    on_one_line,
    safe_names,
    with_safe_names,
)
from airflow_compass.opencompass.export.summarizer import LEADING_COLUMNS
from airflow_compass.opencompass.export.summary_lines import SummaryLine
from airflow_compass.store import Location

_Table = Sequence[Sequence[str]]

_TIME_FORMAT = "%Y%m%d_%H%M%S"
_TIME_LENGTH = len("20260101_000000")
_RULE_WIDTH = 128
_DIVIDER = f"{'-' * _RULE_WIDTH} THIS IS A DIVIDER {'-' * _RULE_WIDTH}"


def summary_time(run: Location) -> str:
    """Return the TIME of the next summary. A run's first one has the run's own time, by which scripts find it."""
    run_time = run.name[:_TIME_LENGTH]
    if run_time.replace("_", "").isdigit() and not (run / f"summary/summary_{run_time}.csv").exists():
        return run_time
    now = datetime.now(UTC).strftime(_TIME_FORMAT)
    # OpenCompass names its runs by local time, which may be ahead of ours.
    return max(now, run_time) if run_time[:1].isdigit() else now


def write_summary_files(run: Location, time: str, table: _Table, lines: Mapping[str, SummaryLine]) -> None:
    csv, markdown = _as_csv(with_safe_names(table, for_csv)), _as_markdown(with_safe_names(table, for_markdown))
    models = table[0][len(LEADING_COLUMNS) :]
    text = (
        f"{time}\n"
        f"{_section('tabulate', _as_plain_text(with_safe_names(table, on_one_line)))}\n"
        f"{_DIVIDER}\n\n"
        f"{_section('csv', csv)}\n"
        f"{_section('markdown', markdown)}"
        f"{_DIVIDER}\n\n"
        f"{_section('raw', _raw_scores(lines, models))}"
    )
    for suffix, content in {"csv": csv + "\n", "md": markdown, "txt": text}.items():
        with (run / f"summary/summary_{time}.{suffix}").writing() as file:
            file.write(content.encode())


def latest_table(run: Location) -> str:
    """Return the table of a run's newest summary, laid out for a terminal."""
    folder = run / "summary"
    newest = max(name for name in folder.names() if name.startswith("summary_") and name.endswith(".csv"))
    return _as_plain_text([line.split(",") for line in (folder / newest).read().decode().splitlines()])


def _as_csv(table: _Table) -> str:
    return "\n".join(",".join(row) for row in table)


def _as_markdown(table: _Table) -> str:
    header, *rows = (f"| {' | '.join(row)} |\n" for row in table)
    rule = f"|{' | '.join('-----' for _ in table[0])}|\n"
    return "".join([header, rule, *rows])


def _as_plain_text(table: _Table) -> str:
    from tabulate import tabulate

    # A version such as 12e345 is no number.
    text_columns = [0, 1] if len(table) > 1 else False
    return tabulate(table, headers="firstrow", floatfmt=".2f", disable_numparse=text_columns)


def _raw_scores(lines: Mapping[str, SummaryLine], models: Sequence[str]) -> str:
    names = safe_names([*lines, *models], on_one_line)
    text = []
    for model in models:
        text += ["-" * 31, f"Model: {names[model]}"]
        text += [f"{names[name]}: {line.scores.get(model, {})}" for name, line in lines.items() if line.scores]
    return "\n".join(text)


def _section(title: str, body: str) -> str:
    return f"{title} format\n{'^' * _RULE_WIDTH}\n{body}\n{'$' * _RULE_WIDTH}\n"
