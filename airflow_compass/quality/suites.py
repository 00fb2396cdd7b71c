"""Reading users' suites, and turning what any suite found into findings."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import yaml

from airflow_compass.errors import InputError, no_such_file
from airflow_compass.quality.validation import Row, Suite, Unmet, validate
from airflow_compass.records.decisions import Finding
from airflow_compass.spec.gates import SuiteSpec
from airflow_compass.store import Location

_ROWS_KEPT = 200


@dataclass(frozen=True)
class Check:
    """A built-in expectation, and what its unexpected rows are said to be."""

    name: str
    problem: str
    expectation: dict[str, Any]
    blocks: bool


def expect(kind: str, column: str, **arguments: Any) -> dict[str, Any]:
    return {"type": f"expect_column_values_to_{kind}", "kwargs": {"column": column, **arguments}}


@dataclass(frozen=True)
class Inspection:
    """The samples of one dataset, or one model's replies to them."""

    dataset: str
    model: str | None
    cache_root: Location
    row_name: Callable[[int], str]

    def built_in(self, checks: Sequence[Check], rows: Sequence[Row]) -> Iterator[Finding]:
        suite = {"expectations": [check.expectation for check in checks]}
        for unmet in validate("The built-in suite", suite, rows, self.cache_root):
            check, count = checks[unmet.expectation], len(unmet.rows)
            problem = f"{count} of {len(rows)} {check.problem}"
            yield self._finding(check.name, problem, unmet, blocks=check.blocks)

    def users(self, spec: SuiteSpec, suite: Suite, rows: Sequence[Row], *, may_block: bool) -> Iterator[Finding]:
        for unmet in validate(spec.path, suite, rows, self.cache_root):
            given = suite["expectations"][unmet.expectation]
            arguments = ", ".join(f"{key}={value!r}" for key, value in given["kwargs"].items())
            problem = f"{given.get('description') or given['type']} ({arguments[:200]}) is not met"
            problem += f" by {len(unmet.rows)} of {len(rows)} rows" * bool(unmet.rows)
            problem += f"; observed {unmet.observed[:200]}" if unmet.observed else ""
            blocks = may_block and spec.blocks and unmet.critical
            yield self._finding(PurePosixPath(spec.path).name, problem, unmet, blocks=blocks)

    def _finding(self, check: str, problem: str, unmet: Unmet, *, blocks: bool) -> Finding:
        return Finding(
            check=check,
            dataset=self.dataset,
            model=self.model,
            problem=problem,
            count=len(unmet.rows),
            rows=[self.row_name(position) for position in unmet.rows[:_ROWS_KEPT]],
            blocks=blocks,
        )


def read_suite(path: str) -> dict[str, Any]:
    try:
        content = Location.of(path).read()
        suite = json.loads(content) if path.endswith(".json") else yaml.safe_load(content)
    except FileNotFoundError:
        raise no_such_file("The suite", path) from None
    except (OSError, ValueError, yaml.YAMLError) as error:
        raise InputError(f"Cannot read the suite {path}: {' '.join(str(error).split())}") from None
    expectations = suite.get("expectations") if isinstance(suite, dict) else None
    if not expectations or not isinstance(expectations, list):
        raise InputError(f"{path}: a suite needs a list under 'expectations', as ExpectationSuite.to_json_dict gives.")
    for position, given in enumerate(expectations):
        if not (
            isinstance(given, dict) and isinstance(given.get("type"), str) and isinstance(given.get("kwargs"), dict)
        ):
            raise InputError(f"{path}: expectations[{position}] needs a 'type' and a mapping of 'kwargs'.")
    # Through JSON, since YAML reads dates as objects.
    return {"expectations": json.loads(json.dumps(expectations, default=str))}
