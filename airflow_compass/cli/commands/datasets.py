"""List, show, fetch and check the catalog's datasets."""

import json
import os
import sys
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from airflow_compass.datasets import Entry

_MOST_PROBLEMS = 10


def add_arguments(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")
    listing = actions.add_parser("list", help="all datasets and suites")
    listing.add_argument("--json", action="store_true")
    show = actions.add_parser("show", help="an entry's source, licence and protocol")
    show.add_argument("name", metavar="NAME")
    fetch = actions.add_parser("fetch", help="download into COMPASS_DATA_DIR")
    check = actions.add_parser("check", help="load, and prove that the references score 100")
    check.add_argument("--sample", action="store_true", help="only the rows on which the entry was checked")
    check.add_argument("--limit", type=int, metavar="N", help="the first N samples of each subset")
    for action in (fetch, check):
        action.add_argument("names", nargs="+", metavar="NAME", help="an entry or a suite")
    for action, function in ((listing, _list), (show, _show), (fetch, _fetch), (check, _check)):
        action.set_defaults(action=function)


def main(arguments: Namespace) -> int:
    return int(arguments.action(arguments) or 0)


def _list(arguments: Namespace) -> None:
    from airflow_compass.datasets import registry
    from airflow_compass.report.table import aligned
    from airflow_compass.spec.suites import SUITES

    entries = [registry.find(name) for name in registry.names()]
    listed: list[dict[str, Any]] = [
        _facts(entry) | {"variants": [other.name for other in entries if other.variant_of == entry.name]}
        for entry in entries
        if not entry.variant_of
    ]
    if arguments.json:
        print(json.dumps(listed, indent=2))
        return
    lines = [(own["name"], own["category"], own["checked"], own["title"], " ".join(own["variants"])) for own in listed]
    print("\n".join(aligned([("name", "category", "checked", "title", "variants"), *lines], 5)), end="\n\n")
    print("\n".join(aligned([("suite", "datasets"), *((name, " ".join(own)) for name, own in SUITES.items())], 2)))


def _show(arguments: Namespace) -> None:
    import yaml

    from airflow_compass.datasets import registry

    entry = registry.find(arguments.name)
    facts = _facts(entry) | {"settings": entry.settings, "for_likelihoods": entry.for_likelihoods}
    shown = json.loads(json.dumps({key: value for key, value in facts.items() if value}))
    print(yaml.safe_dump(shown, sort_keys=False, allow_unicode=True, default_flow_style=None, width=100), end="")


def _fetch(arguments: Namespace) -> None:
    from airflow_compass.datasets.files.sources import data_dir

    for entry in _named(arguments.names):
        splits = entry.splits(entry.subsets or [None], with_examples=True)
        for subset in entry.subsets if entry.for_subset else ():
            # The authors' prompts are files too.
            entry.for_subset(subset)  # type: ignore[misc]
        for value in (value for split in splits for row in split.rows for value in row.values.values()):
            if isinstance(value, os.PathLike):
                os.fspath(value)
        print(f"{entry.name}: {sum(len(split.rows) for split in splits)} samples, under {data_dir()}")


def _check(arguments: Namespace) -> int:
    from airflow_compass.datasets.checking import check_entry
    from airflow_compass.errors import CompassError, InputError

    if arguments.limit is not None and arguments.limit < 1:
        raise InputError(f"--limit must be 1 or more, not {arguments.limit}.")
    failed = False
    for entry in _named(arguments.names):
        sample = arguments.sample and entry.checked == "sample"
        try:
            proof = check_entry(entry, sample=sample, limit=arguments.limit)
        except CompassError as error:
            if sample or entry.checked != "sample" or not (error.retryable or "not installed" in str(error)):
                raise
            print(f"compass: {error}\nChecking {entry.name} on its sample instead.", file=sys.stderr)
            sample, proof = True, check_entry(entry, sample=True, limit=arguments.limit)
        outcome = f"the references of {proof.with_references - len(proof.excused)} score 100"
        if proof.problems:
            outcome = f"{len(proof.problems)} references do not score 100"
        elif not proof.with_references:
            outcome = "the benchmark has no reference replies to score"
        print(f"{entry.name}: {proof.samples} samples load{' (not the complete data)' * sample}; {outcome}.")
        for line in (*proof.problems[:_MOST_PROBLEMS], *(f"known to be faulty: {own}" for own in proof.excused)):
            print(f"  {line}")
        failed |= bool(proof.problems)
    return int(failed)


def _named(names: list[str]) -> list["Entry"]:
    from airflow_compass.datasets import registry
    from airflow_compass.spec.suites import SUITES

    known = registry.names()
    members = [own for name in names for own in ([name] if name in known else SUITES.get(name, [name]))]
    return [registry.find(name) for name in dict.fromkeys(members)]


def _facts(entry: "Entry") -> dict[str, Any]:
    keys = ("name", "title", "category", "checked", "licence", "citation", "size", "methods", "average", "departure")
    return {key: getattr(entry, key) for key in keys} | {"source": str(entry.source), "subsets": list(entry.subsets)}
