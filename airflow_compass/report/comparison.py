"""A comparison of two models as text."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from airflow_compass.records import SampleName
from airflow_compass.records.decisions import Comparison
from airflow_compass.report.table import aligned
from airflow_compass.report.wording import clipped, p_number, span

_HEADER = ("dataset", "metric", "test", "baseline", "candidate", "difference", "95% interval", "p", "worse", "better")
_TEXT_COLUMNS = 3
_LONGEST_QUOTE = 40


def comparison_text(comparisons: Sequence[Comparison], entries: Sequence[Mapping[str, Any]]) -> str:
    """Each of `entries` holds a comparison's `flips`, and perhaps its `verdict` and `samples_to_decide`."""
    ruled = "verdict" in entries[0]
    table = [(*_HEADER, "samples", *["verdict"] * ruled)]
    table += [_cells(*both) for both in zip(comparisons, entries, strict=True)]
    lines = aligned(table, _TEXT_COLUMNS)
    if len(comparisons) > 1:
        lines.append(f"Intervals and p-values are corrected for the {len(comparisons)} comparisons.")
    if any(comparison.failed for comparison in comparisons):
        lines.append("Failed samples count against the candidate.")
    for comparison, entry in zip(comparisons, entries, strict=True):
        for word, count, sign in (("worse", comparison.worse, -1), ("better", comparison.better, 1)):
            if flips := [flip for flip in entry["flips"] if flip["gain"] * sign > 0]:
                part = f", the first {len(flips)}" * (len(flips) < count)
                header = ("sample", "reference", "baseline", "candidate")
                lines += ["", f"{comparison.dataset}: {count} got {word}{part}"]
                lines += [f"  {line}" for line in aligned([header, *map(_flip_cells, flips)], len(header))]
    return "\n".join(lines)


def _cells(comparison: Comparison, entry: Mapping[str, Any]) -> tuple[str, ...]:
    needed = f" (needs {entry['samples_to_decide']:,} samples)" if entry.get("samples_to_decide") else ""
    return (
        comparison.dataset,
        comparison.metric,
        comparison.test,
        f"{comparison.baseline_score:.2f}",
        f"{comparison.score:.2f}",
        f"{comparison.difference:+.2f}",
        span(comparison),
        p_number(comparison.corrected_p_value),
        *map(str, (comparison.worse, comparison.better, comparison.samples)),
        *([entry["verdict"] + needed] if "verdict" in entry else []),
    )


def _flip_cells(flip: Mapping[str, Any]) -> tuple[str, ...]:
    line = flip["candidate"]
    name = str(SampleName(line["dataset"], line["subset"], line["index"], 0))
    answers = (
        f"({side['status']})" if side["extracted"] is None else _quote(side["extracted"])
        for side in (flip["baseline"], line)
    )
    return (name + (f" ({_quote(line['id'])})" if "id" in line else ""), _quote(line["reference"]), *answers)


def _quote(value: object) -> str:
    """On one line, and with nothing that a terminal would obey."""
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    text = "".join(character if character.isprintable() else " " for character in text[: _LONGEST_QUOTE + 1])
    return clipped(text, _LONGEST_QUOTE)
