"""List, show, fetch and check the catalog's datasets."""

import json
import os
import sys
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING, Any

from airflow_compass.cli.exit_status import INCOMPLETE
from airflow_compass.errors import CompassError, InputError

if TYPE_CHECKING:
    from airflow_compass.datasets import Entry
    from airflow_compass.datasets.checking import EntryCheck

_MAX_PROBLEMS_SHOWN = 10


def add_arguments(parser: ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    listing = actions.add_parser("list", help="all datasets and suites")
    listing.add_argument("--json", action="store_true", help="print the datasets as JSON")
    listing.set_defaults(action=_list)

    show = actions.add_parser("show", help="an entry's source, licence and protocol")
    show.add_argument("name", metavar="NAME")
    show.set_defaults(action=_show)

    fetch = actions.add_parser("fetch", help="download into COMPASS_DATA_DIR")
    fetch.add_argument("names", nargs="+", metavar="NAME", help="an entry or a suite")
    fetch.set_defaults(action=_fetch)

    check = actions.add_parser("check", help="load, and prove that the references score 100")
    check.add_argument("names", nargs="+", metavar="NAME", help="an entry or a suite")
    check.add_argument("--sample", action="store_true", help="only the rows on which the entry was checked")
    check.add_argument("--limit", type=int, metavar="N", help="the first N samples of each subset")
    check.set_defaults(action=_check)


def main(arguments: Namespace) -> int:
    status: int = arguments.action(arguments)
    return status


def _list(arguments: Namespace) -> int:
    from airflow_compass.datasets import registry
    from airflow_compass.report.table import text_table
    from airflow_compass.spec.suites import SUITES

    all_entries = [registry.find(name) for name in registry.names()]
    entries = [entry for entry in all_entries if not entry.variant_of]
    variants = {
        entry.name: [other.name for other in all_entries if other.variant_of == entry.name] for entry in entries
    }
    if arguments.json:
        print(json.dumps([_describe(entry) | {"variants": variants[entry.name]} for entry in entries], indent=2))
        return 0
    rows = [
        (entry.name, entry.category, entry.checked, entry.title, " ".join(variants[entry.name])) for entry in entries
    ]
    print(text_table(("name", "category", "checked", "title", "variants"), rows, text_columns=5))
    print()
    suites = [(name, " ".join(members)) for name, members in SUITES.items()]
    print(text_table(("suite", "datasets"), suites, text_columns=2))
    return 0


def _show(arguments: Namespace) -> int:
    import yaml

    from airflow_compass.datasets import registry

    entry = registry.find(arguments.name)
    description = _describe(entry) | {"settings": entry.settings, "for_likelihoods": entry.for_likelihoods}
    # By way of JSON, values that the entry shares are written out in full, without YAML's anchors.
    document = json.loads(json.dumps({key: value for key, value in description.items() if value}))
    print(yaml.safe_dump(document, sort_keys=False, allow_unicode=True, default_flow_style=None, width=100), end="")
    return 0


def _fetch(arguments: Namespace) -> int:
    from airflow_compass.datasets.files.sources import data_dir

    for entry in _find_entries(arguments.names):
        print(f"{entry.name}: {_fetch_entry(entry)} samples, under {data_dir()}")
    return 0


def _fetch_entry(entry: "Entry") -> int:
    """Download all of an entry's files, and return its number of samples."""
    splits = entry.splits(entry.subsets or [None], with_examples=True)
    if entry.for_subset:
        for subset in entry.subsets:
            # This downloads the authors' prompts for the subset.
            entry.for_subset(subset)
    for split in splits:
        for row in split.rows:
            for value in row.values.values():
                if isinstance(value, os.PathLike):
                    # A file that a row names is downloaded when its path is first asked for.
                    os.fspath(value)
    return sum(len(split.rows) for split in splits)


def _check(arguments: Namespace) -> int:
    if arguments.limit is not None and arguments.limit < 1:
        raise InputError(f"--limit must be 1 or more, not {arguments.limit}.")
    status = 0
    for entry in _find_entries(arguments.names):
        check, on_sample = _check_entry(entry, prefer_sample=arguments.sample, limit=arguments.limit)
        _print_check(entry.name, check, on_sample=on_sample)
        if check.problems:
            status = INCOMPLETE
    return status


def _check_entry(entry: "Entry", *, prefer_sample: bool, limit: int | None) -> "tuple[EntryCheck, bool]":
    """Check the entry, on its sample if the complete data is out of reach. Also return whether the sample was used."""
    from airflow_compass.datasets.checking import check_entry

    has_sample = entry.checked == "sample"
    if not (has_sample and prefer_sample):
        try:
            return check_entry(entry, sample=False, limit=limit), False
        except CompassError as error:
            is_out_of_reach = error.retryable or "not installed" in str(error)
            if not (has_sample and is_out_of_reach):
                raise
            print(f"compass: {error}\nChecking {entry.name} on its sample instead.", file=sys.stderr)
    return check_entry(entry, sample=True, limit=limit), True


def _print_check(name: str, check: "EntryCheck", *, on_sample: bool) -> None:
    if check.problems:
        outcome = f"{len(check.problems)} references do not score 100"
    elif check.with_references:
        outcome = f"the references of {check.with_references - len(check.excused)} score 100"
    else:
        outcome = "the benchmark has no reference replies to score"
    caveat = " (not the complete data)" if on_sample else ""
    print(f"{name}: {check.samples} samples load{caveat}; {outcome}.")
    for problem in check.problems[:_MAX_PROBLEMS_SHOWN]:
        print(f"  {problem}")
    for sample in check.excused:
        print(f"  known to be faulty: {sample}")


def _find_entries(names: list[str]) -> "list[Entry]":
    """Return each named entry and each member of a named suite, once. An entry's name wins over a suite's."""
    from airflow_compass.datasets import registry
    from airflow_compass.spec.suites import SUITES

    entry_names: list[str] = []
    for name in names:
        if name in SUITES and name not in registry.names():
            entry_names += SUITES[name]
        else:
            entry_names.append(name)
    return [registry.find(name) for name in dict.fromkeys(entry_names)]


def _describe(entry: "Entry") -> dict[str, Any]:
    keys = ("name", "title", "category", "checked", "licence", "citation", "size", "methods", "average", "departure")
    return {key: getattr(entry, key) for key in keys} | {"source": str(entry.source), "subsets": list(entry.subsets)}
