"""summary/summary_TIME.csv, .md and .txt."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from airflow_compass.opencompass.export.summarizer import Line
from airflow_compass.store import Location

TIME_FORMAT = "%Y%m%d_%H%M%S"
_TIME_LENGTH = len("20260101_000000")
_WIDTH = 128
_DIVIDER = f"{'-' * _WIDTH} THIS IS A DIVIDER {'-' * _WIDTH}"


def summary_time(run: Location) -> str:
    """A run's first summary has the run's own time, by which scripts find it."""
    start = run.name[:_TIME_LENGTH]
    if start.replace("_", "").isdigit() and not (run / f"summary/summary_{start}.csv").exists():
        return start
    return max(datetime.now(UTC).strftime(TIME_FORMAT), start if start[:1].isdigit() else "")


def write_summary_files(run: Location, time: str, rows: Sequence[Sequence[str]], lines: Mapping[str, Line]) -> None:
    csv = "\n".join(",".join(cell.replace(",", " ") for cell in row) for row in rows)
    piped = [f"| {' | '.join(row)} |" for row in rows]
    markdown = "\n".join([piped[0], f"|{' | '.join(['-----'] * len(rows[0]))}|", *piped[1:], ""])
    raw = []
    for model in rows[0][4:]:
        raw += ["-" * 31, f"Model: {model}"]
        raw += [f"{name}: {line.scores.get(model, {})}" for name, line in lines.items() if line.scores]
    text = [
        *(time, _section("tabulate", _tabulated(rows)), "", _DIVIDER, ""),
        *(_section("csv", csv), "", _section("markdown", markdown), _DIVIDER, ""),
        *(_section("raw", "\n".join(raw)), ""),
    ]
    for suffix, content in (("csv", csv + "\n"), ("md", markdown), ("txt", "\n".join(text))):
        with (run / f"summary/summary_{time}.{suffix}").writing() as file:
            file.write(content.encode())


def latest_table(run: Location) -> str:
    name = max(name for name in (run / "summary").names() if name.startswith("summary_") and name.endswith(".csv"))
    return _tabulated([line.split(",") for line in (run / f"summary/{name}").read().decode().splitlines()])


def _tabulated(rows: Sequence[Sequence[str]]) -> str:
    from tabulate import tabulate

    # A version such as 12e345 is no number.
    return tabulate(rows, headers="firstrow", floatfmt=".2f", disable_numparse=[0, 1] if rows[1:] else False)


def _section(title: str, body: str) -> str:
    return "\n".join([f"{title} format", "^" * _WIDTH, body, "$" * _WIDTH])
