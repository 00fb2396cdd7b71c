"""A run's report: one HTML file that needs nothing else."""

import base64
from collections.abc import Iterable
from functools import cache
from typing import Any

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from airflow_compass import fields
from airflow_compass.records import IMAGE_MARK, ScoreRow, Summary, media_type
from airflow_compass.records.decisions import Comparison, GateDecision
from airflow_compass.report import table, wording
from airflow_compass.store import Location, RunFolder
from airflow_compass.store.run_metadata import RunMetadata

_LARGEST_IMAGE = 4 * 2**20


def write_report(run: RunFolder, summary: Summary, decision: GateDecision | None = None) -> None:
    plan, rows = run.plan(), table.by_dataset(summary.rows)
    findings = RunMetadata(run).findings(plan)
    subsets: dict[str, list[ScoreRow]] = {}
    for row in rows:
        if row.subset is not None:
            subsets.setdefault(row.dataset, []).append(row)
    page = templates().get_template("report.html")
    content = page.render(
        summary=summary,
        decision=decision,
        findings=findings,
        notices=[notice for notice in summary.notices if notice not in map(str, findings)],
        models=plan.models | ({plan.judge.spec.name: plan.judge} if plan.judge else {}),
        totals=[row for row in rows if row.subset is None],
        subsets=subsets,
        table=table,
    )
    run.report.write(content.encode())


@cache
def templates(*packages: str) -> Environment:
    """The report's templates, with those of other packages before them. Every value is escaped."""
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package) for package in (*packages, __package__)]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(wording=wording, reach_of=reach_of)
    environment.filters["as_text"] = as_text
    environment.filters["image_url"] = image_url
    return environment


def reach_of(comparisons: Iterable[Comparison]) -> float:
    """How far from zero the scale must go that their intervals are drawn on."""
    return max([1, *(abs(end) for own in comparisons for end in (own.corrected_low, own.corrected_high))])


def image_url(file: str) -> str | None:
    """A stored image inside the page, which so needs no route of its own and works as a file too."""
    try:
        content = Location.of(file).read()
    except OSError:
        return None
    if len(content) > _LARGEST_IMAGE:
        return None
    return f"data:{media_type(file)};base64,{base64.b64encode(content).decode()}"


def as_text(value: Any) -> str:
    """A prompt's messages under their roles, and any other value as it would be written."""
    if (
        isinstance(value, list)
        and value
        and all(isinstance(own, dict) and {"role", "content"} <= own.keys() for own in value)
    ):
        return "\n\n".join(f"[{message['role']}]\n{message['content']}" for message in value).replace(
            IMAGE_MARK, "[image]"
        )
    return fields.as_text(value)
