"""Show what the reply cache holds, or trim it."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from airflow_compass.errors import InputError, suggest

if TYPE_CHECKING:
    from airflow_compass.store.pruning import Segment

_AGE_UNITS = {"h": timedelta(hours=1), "d": timedelta(days=1), "w": timedelta(weeks=1)}
_MIN_FINGERPRINT_PREFIX = 6


def add_arguments(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    size = actions.add_parser("size", help="list the replies and bytes for each model and dataset")
    prune = actions.add_parser("prune", help="delete the replies that match all the given conditions")
    for action in (size, prune):
        add = action.add_argument
        add("folder", nargs="?", metavar="DIR", help="a work dir or cache_dir (default: outputs/default)")
        add("-w", "--work-dir", default="outputs/default", help="the same as DIR")
    add = prune.add_argument
    add("--older-than", type=_parse_age, metavar="AGE", help="made before this long ago, such as 12h, 30d or 8w")
    add("--model", help="a model's name, or the start of its fingerprint")
    add("--dataset", help="a dataset's name")
    add("--dry-run", action="store_true", help="only show what would be deleted")


def main(arguments: Namespace) -> int:
    from airflow_compass.store import pruning

    segments = list(pruning.segments(pruning.find_cache(arguments.folder or arguments.work_dir)))
    if arguments.action == "prune":
        segments = _select(segments, model=arguments.model, dataset=arguments.dataset, age=arguments.older_than)
        if arguments.dry_run:
            print("Would delete:")
        else:
            _delete(segments)
            print("Deleted:")
    print(_size_table(segments))
    return 0


def _select(
    segments: "list[Segment]", *, model: str | None, dataset: str | None, age: timedelta | None
) -> "list[Segment]":
    """Return the segments that match all the conditions. At least one condition must be given."""
    if not model and not dataset and age is None:
        raise InputError("Say what to prune: --older-than, --model or --dataset. --older-than 0d takes everything.")
    selected = _of_model(segments, model) if model else segments
    if dataset is not None:
        datasets = sorted({segment.dataset for segment in segments})
        if dataset not in datasets:
            raise InputError(f"The cache holds no dataset {dataset!r}. {suggest(dataset, datasets)}")
        selected = [segment for segment in selected if segment.dataset == dataset]
    if age:
        cutoff = datetime.now(UTC) - age
        selected = [segment for segment in selected if segment.created < cutoff]
    return selected


def _of_model(segments: "list[Segment]", model: str) -> "list[Segment]":
    # A name comes first, so that a model named like a fingerprint never takes others' replies with it.
    selected = [segment for segment in segments if segment.model == model]
    if not selected and len(model) >= _MIN_FINGERPRINT_PREFIX:
        selected = [segment for segment in segments if segment.fingerprint.startswith(model)]
    if not selected:
        names = sorted({segment.model for segment in segments})
        raise InputError(f"The cache holds no model {model!r}. {suggest(model, names)}")
    return selected


def _delete(segments: "list[Segment]") -> None:
    for segment in segments:
        segment.file.remove()
        if segment.file.exists():
            raise InputError(f"The store did not delete {segment.file}. Prune with credentials that may delete.")


def _size_table(segments: "list[Segment]") -> str:
    from airflow_compass.report.table import text_table

    groups = defaultdict(list)
    for segment in segments:
        groups[segment.model, segment.fingerprint[:12], segment.dataset].append(segment)
    rows = [(*labels, *_size_cells(groups[labels])) for labels in sorted(groups)]
    rows.append(("total", "", "", *_size_cells(segments)))
    return text_table(("model", "fingerprint", "dataset", "replies", "MB"), rows, text_columns=3)


def _size_cells(segments: "list[Segment]") -> tuple[str, str]:
    replies = sum(segment.replies for segment in segments)
    megabytes = sum(segment.size for segment in segments) / 1e6
    return f"{replies:,}", f"{megabytes:,.2f}"


def _parse_age(text: str) -> timedelta:
    match = re.fullmatch(r"(\d{1,4})([hdw]?)", text)
    if match is None:
        raise ArgumentTypeError(f"{text!r} is no age. Write it like 12h, 30d or 8w.")
    count, unit = match.groups()
    return int(count) * _AGE_UNITS[unit or "d"]
