"""Running one suite on some rows. This module alone imports Great Expectations."""

import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any

from airflow_compass.digest import digest
from airflow_compass.errors import InputError, suggest
from airflow_compass.quality.cache import CachedResult, load_or_compute
from airflow_compass.records import Record
from airflow_compass.store import Location

Expectation = Mapping[str, Any]
"""An expectation as Great Expectations saves it, with its `type` and its `kwargs`."""
Suite = Mapping[str, Any]
"""A suite as Great Expectations saves it, with a list under `expectations`."""
SuiteRows = Sequence[Mapping[str, Any]]
"""The table that a suite checks. Each row maps column names to values."""

FlawedRows = dict[str, list[int]]
"""The positions of the flawed rows, for each built-in check that is not met."""


class UnmetExpectation(Record):
    """An expectation that the rows do not meet."""

    expectation: int
    """Its position in the suite."""
    rows: list[int]
    """The positions of the unexpected rows. Empty for an expectation on a whole column or table."""
    observed: str | None
    critical: bool


class _CachedValidation(CachedResult):
    unmet: list[UnmetExpectation]


def validate(name: str, suite: Suite, rows: SuiteRows, cache_root: Location) -> list[UnmetExpectation]:
    """Return the suite's unmet expectations. Without rows, only the suite itself is checked.

    Raises `InputError`, which calls the suite `name`, if an expectation is malformed or cannot be evaluated.
    """

    def run_suite() -> _CachedValidation:
        return _CachedValidation(unmet=_run_suite(name, suite, rows))

    return load_or_compute(cache_root, digest(suite, rows), _CachedValidation, run_suite).unmet


def validate_built_in(expectations: Mapping[str, Expectation], rows: SuiteRows, cache_root: Location) -> FlawedRows:
    """Run the expectations of built-in checks, which are given by the checks' names."""
    checks = list(expectations)
    suite = {"expectations": list(expectations.values())}
    return {checks[unmet.expectation]: unmet.rows for unmet in validate("The built-in suite", suite, rows, cache_root)}


def expect_values_to(kind: str, column: str, **arguments: Any) -> Expectation:
    """Return the expectation `expect_column_values_to_<kind>` on a column."""
    return {"type": f"expect_column_values_to_{kind}", "kwargs": {"column": column, **arguments}}


def require_columns(name: str, suite: Suite, columns: list[str]) -> None:
    """Raise `InputError` if an expectation is on a column that is not there."""
    for position, expectation in enumerate(suite["expectations"]):
        column = expectation["kwargs"].get("column")
        if isinstance(column, str) and column not in columns and expectation["type"] != "expect_column_to_exist":
            raise InputError(
                f"{name}: expectations[{position}]: there is no column {column!r}. {suggest(column, columns)}"
            )


def _run_suite(name: str, suite: Suite, rows: SuiteRows) -> list[UnmetExpectation]:
    os.environ.setdefault("GX_ANALYTICS_ENABLED", "false")
    logging.getLogger("great_expectations").setLevel(logging.WARNING)
    import great_expectations as gx
    import pandas as pd

    context: Any = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = {"globally": False}
    expectations = [
        _build_expectation(saved, place=f"{name}: expectations[{position}]")
        for position, saved in enumerate(suite["expectations"])
    ]
    if not rows:
        return []
    frame = pd.DataFrame(list(rows))
    require_columns(name, suite, list(frame.columns))
    batch = context.data_sources.pandas_default.read_dataframe(frame)
    unmet = []
    for position, expectation in enumerate(expectations):
        outcome = batch.validate(expectation, result_format="COMPLETE")
        if message := _exception_message(outcome.exception_info):
            raise InputError(f"{name}: expectations[{position}] cannot be evaluated: {message}")
        if not outcome.success:
            observed = outcome.result.get("observed_value")
            unexpected_rows = outcome.result.get("unexpected_index_list") or ()
            unmet.append(
                UnmetExpectation(
                    expectation=position,
                    rows=sorted(int(row) for row in unexpected_rows),
                    observed=None if observed is None else str(observed),
                    critical=_is_critical(expectation),
                )
            )
    return unmet


def _build_expectation(saved: Expectation, *, place: str) -> Any:
    from great_expectations.expectations.expectation_configuration import ExpectationConfiguration
    from great_expectations.expectations.registry import list_registered_expectation_implementations

    registered = list_registered_expectation_implementations()
    if saved["type"] not in registered:
        raise InputError(f"{place}: {saved['type']!r} is no expectation. {suggest(saved['type'], registered)}")
    arguments = {key: saved[key] for key in ("type", "kwargs", "severity") if key in saved}
    try:
        return ExpectationConfiguration(**arguments).to_domain_obj()
    except Exception as error:
        raise InputError(f"{place}: {' '.join(str(error).split())}") from None


def _is_critical(expectation: Any) -> bool:
    # Older versions of Great Expectations have no severities.
    severity = getattr(expectation, "severity", None)
    return getattr(severity, "value", "critical") == "critical"


def _exception_message(exception_info: Mapping[str, Any] | None) -> str | None:
    """Find an exception that a validation met. It is reported either directly, or under the metric that raised it."""
    if not exception_info:
        return None
    for report in (exception_info, *exception_info.values()):
        if hasattr(report, "get") and report.get("raised_exception"):
            return str(report.get("exception_message"))
    return None
