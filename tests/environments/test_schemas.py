"""A tool's schema, its arguments and its results."""

from __future__ import annotations

import dataclasses
import datetime
import decimal
import enum
import json
import sqlite3
import subprocess
import sys
import tempfile
from typing import Annotated, Literal

import jsonschema
import numpy
import pandas
import pytest
from pydantic import BaseModel, Field, ValidationError

from airflow_compass import tool
from airflow_compass.environments.inside.results import MAX_RESULT_CHARACTERS, error_text, result_text
from airflow_compass.environments.inside.schemas import Signature, read_docstring


class Speed(enum.Enum):
    SLOW = "slow"
    FAST = "fast"


class Item(BaseModel):
    title: str
    count: int = 1


class Tree(BaseModel):
    children: list[Tree] = []


@dataclasses.dataclass
class Parcel:
    tags: set
    day: datetime.date


def signature(function):
    return Signature(function.__name__, function, takes_self=False, class_names={})


def ship(
    items: list[Item],
    speed: Speed,
    day: datetime.date,
    copy: Annotated[int, Field(ge=1, description="How many.")] = 1,
    _unit: Annotated[Literal["kg", "lb"], "Of the weight."] = "kg",
    note: str | None = None,
    schema: int = Field(3, le=5),
) -> OnlyForTheTypeChecker:  # noqa: F821
    """Ship items.

    Args:
        items (list): What to ship,
            in order.
        copy: Overridden.

    Returns:
        A number.
    """


def test_the_schema_follows_the_signature_and_the_docstring():
    described = signature(ship).tool
    assert described["description"] == "Ship items.\n\nReturns:\n    A number."
    item = {"title": {"type": "string"}, "count": {"type": "integer", "default": 1}}
    assert described["parameters"] == {
        "type": "object",
        "properties": {
            "items": {
                "type": "array",
                "description": "What to ship, in order.",
                "items": {"type": "object", "properties": item, "required": ["title"]},
            },
            "speed": {"type": "string", "enum": ["slow", "fast"]},
            "day": {"type": "string", "format": "date"},
            "copy": {"type": "integer", "minimum": 1, "default": 1, "description": "How many."},
            "_unit": {"type": "string", "enum": ["kg", "lb"], "default": "kg", "description": "Of the weight."},
            "note": {"anyOf": [{"type": "string"}, {"type": "null"}], "default": None},
            "schema": {"type": "integer", "maximum": 5, "default": 3},
        },
        "required": ["items", "speed", "day"],
    }
    assert list(described["parameters"]["properties"]) == ["items", "speed", "day", "copy", "_unit", "note", "schema"]


def test_arguments_are_converted_and_checked():
    given = {"items": [{"title": "cup"}], "speed": "fast", "day": "2026-01-02", "copy": "2"}
    assert signature(ship).read(json.dumps(given)) == {
        "items": [Item(title="cup")],
        "speed": Speed.FAST,
        "day": datetime.date(2026, 1, 2),
        "copy": 2,
        "_unit": "kg",
        "note": None,
        "schema": 3,
    }
    for change in ({"copy": 0}, {"speed": "warp"}, {"colour": "red"}, {"parameter_3": 2}, {"items": None}):
        with pytest.raises(ValidationError):
            signature(ship).read(json.dumps(given | change))


def test_a_recursive_type_keeps_its_definition():
    def plant(tree: Tree): ...

    schema = signature(plant).tool["parameters"]
    jsonschema.validate({"tree": {"children": [{"children": []}]}}, schema)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"tree": {"children": [{"children": 1}]}}, schema)


@pytest.mark.parametrize(
    "docstring",
    [
        "Add.\n\nArgs:\n    a: The first: a\n        number.\n    b (int, optional): The second.",
        "Add.\n\nParameters\n----------\na : int\n    The first: a\n    number.\nb\n    The second.",
        "Add.\n\n:param a: The first: a\n    number.\n:param int b: The second.",
    ],
)
def test_each_style_of_docstring_describes_the_parameters(docstring):
    assert read_docstring(docstring) == ("Add.", {"a": "The first: a number.", "b": "The second."})


def test_a_tool_stays_a_method_and_its_decorator_imports_no_library():
    class Counter:
        @tool
        def add(self, a: int) -> int:
            return a + 1

    assert Counter().add(1) == 2
    code = "import sys; from airflow_compass import tool; assert not {'pydantic', 'airflow'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_results_become_the_same_json_in_every_run():
    connection = sqlite3.connect(":memory:")
    connection.row_factory = sqlite3.Row
    cases = [
        ("é", "é"),
        (None, "null"),
        (Speed.FAST, "fast"),
        ({10, 9, None, "a"}, '[9, 10, null, "a"]'),
        ({"b": 1, "a": 2}.keys(), '["b", "a"]'),
        (Parcel({"b", "a"}, datetime.date(2026, 1, 2)), '{"tags": ["a", "b"], "day": "2026-01-02"}'),
        (
            {Speed.SLOW: Item(title="é"), (1, 2): decimal.Decimal("1.50")},
            '{"slow": {"title": "é", "count": 1}, "[1, 2]": "1.50"}',
        ),
        ((number for number in range(2)), "[0, 1]"),
        (numpy.arange(2), "[0, 1]"),
        (pandas.DataFrame({"a": [5]}), '{"a": {"0": 5}}'),
        (pandas.Series({"a": 5}), '{"a": 5}'),
        (connection.execute("select 1 as id"), '[{"id": 1}]'),
        ("\ud800", "\ufffd"),
        ("x" * (MAX_RESULT_CHARACTERS + 5), "x" * MAX_RESULT_CHARACTERS + "\n[5 more characters are left out.]"),
    ]
    assert [result_text(result) for result, _ in cases] == [text for _, text in cases]
    connection.close()
    for result in (object(), [object()], b"\xff"):
        with pytest.raises(ValueError, match=r"an object of the class|utf-8"):
            result_text(result)


def test_an_error_holds_nothing_that_differs_between_runs():
    with tempfile.TemporaryDirectory() as folder:
        error = OSError(f"{folder}/db, /srv/dags/db.json, {object()}, postgres://me:hunter2@db/shop")
    text = "Error: OSError: <temporary>/db, db.json, <object object>, postgres://***@db/shop"
    assert error_text(error, ["/srv/dags"]) == text
