"""Show what the reply cache holds, or trim it."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING

from airflow_compass.errors import InputError, suggest

if TYPE_CHECKING:
    from airflow_compass.store.pruning import Segment

_UNITS = {"h": "hours", "d": "days", "w": "weeks"}


def add_arguments(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(dest="action", required=True)
    size = actions.add_parser("size", help="list the replies and bytes for each model and dataset")
    prune = actions.add_parser("prune", help="delete the replies that match all the given conditions")
    for action in (size, prune):
        action.add_argument(
            "folder", nargs="?", metavar="DIR", help="a work dir or cache_dir (default: outputs/default)"
        )
        action.add_argument("-w", "--work-dir", default="outputs/default", help="the same as DIR")
    prune.add_argument(
        "--older-than", type=_age, metavar="AGE", help="made before this long ago, such as 12h, 30d or 8w"
    )
    prune.add_argument("--model", help="a name, or the start of a fingerprint")
    prune.add_argument("--dataset")
    prune.add_argument("--dry-run", action="store_true", help="only show what would go")


def main(arguments: Namespace) -> int:
    from airflow_compass.store.pruning import find_cache, segments

    found = list(segments(find_cache(arguments.folder or arguments.work_dir)))
    if arguments.action == "size":
        print(_table(found))
        return 0
    chosen = _matching(found, arguments)
    for segment in () if arguments.dry_run else chosen:
        segment.file.remove()
        if segment.file.exists():
            raise InputError(f"The store did not delete {segment.file}. Prune with credentials that may delete.")
    print("Would delete:" if arguments.dry_run else "Deleted:", _table(chosen), sep="\n")
    return 0


def _matching(found: "Sequence[Segment]", arguments: Namespace) -> "list[Segment]":
    model, dataset, age = arguments.model, arguments.dataset, arguments.older_than
    if not model and not dataset and age is None:
        raise InputError("Say what to prune: --older-than, --model or --dataset. --older-than 0d takes everything.")
    names = {segment.model for segment in found}
    # A name wins, so that a model named "a" never takes others' replies with it.
    of_model = [
        segment
        for segment in found
        if not model
        or (segment.model == model if model in names else len(model) >= 6 and segment.fingerprint.startswith(model))
    ]
    if model and not of_model:
        raise InputError(f"The cache holds no model {model!r}. {suggest(model, sorted(names))}")
    if dataset and dataset not in (datasets := sorted({segment.dataset for segment in found})):
        raise InputError(f"The cache holds no dataset {dataset!r}. {suggest(dataset, datasets)}")
    before = datetime.now(UTC) - (age or timedelta())
    return [
        segment for segment in of_model if dataset in (None, segment.dataset) and (not age or segment.created < before)
    ]


def _table(found: "Sequence[Segment]") -> str:
    from airflow_compass.report.table import aligned

    groups: dict[tuple[str, ...], list[Segment]] = {}
    for segment in sorted(found, key=lambda segment: (segment.model, segment.fingerprint, segment.dataset)):
        groups.setdefault((segment.model, segment.fingerprint[:12], segment.dataset), []).append(segment)
    lines = [
        (*names, f"{sum(segment.replies for segment in own):,}", f"{sum(segment.size for segment in own) / 1e6:,.2f}")
        for names, own in [*groups.items(), (("total", "", ""), found)]
    ]
    return "\n".join(aligned([("model", "fingerprint", "dataset", "replies", "MB"), *lines], 3))


def _age(text: str) -> timedelta:
    if not (found := re.fullmatch(r"(\d{1,4})([hdw]?)", text)):
        raise ArgumentTypeError(f"{text!r} is no age. Write it like 12h, 30d or 8w.")
    return timedelta(**{_UNITS[found[2] or "d"]: int(found[1])})
