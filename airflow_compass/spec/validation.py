"""Validating data with pydantic, and rewording its errors so that each names the place and the fix."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from airflow_compass.errors import InputError, suggest

Place = tuple[str | int, ...]
"""The keys and list positions that lead to a value in nested data."""

_SchemaT = TypeVar("_SchemaT", bound=BaseModel)
_MOST_PROBLEMS = 10


def validate(schema: type[_SchemaT], data: Any, where: str | Callable[[Place], str]) -> _SchemaT:
    """Build a pydantic model from a user's data.

    Args:
        schema: The class to build, such as a `Section`.
        data: What the user wrote.
        where: What each line of an error starts with, or a function that returns this for the problem's place.

    Raises:
        InputError: If the data is not valid. The message has a line for each problem, up to ten.
    """
    try:
        return schema.model_validate(data)
    except ValidationError as error:
        lines = []
        for place, problem in _problems_to_report(data, error).items():
            source = where if isinstance(where, str) else where(place)
            parts = (source, format_place(place), _explain(schema, place, problem))
            lines.append(": ".join(part for part in parts if part))
        raise InputError("\n".join(lines[:_MOST_PROBLEMS])) from None


def format_place(place: Place) -> str:
    """Write a place as in `models[0].generation`."""
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place).lstrip(".")


def _problems_to_report(data: Any, error: ValidationError) -> dict[Place, ErrorDetails]:
    """Choose one problem for each place, with the most useful first."""
    problems: dict[Place, ErrorDetails] = {}
    # A misspelt key is reported as unknown and as missing. The first says more, so unknown keys come first.
    for problem in sorted(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden"):
        problems.setdefault(_place_in(data, problem), problem)
    # Each alternative of a union reports a problem. The one that got deepest into the data was the one meant.
    outer_places = {place[:length] for place in problems for length in range(len(place))}
    return {place: problem for place, problem in problems.items() if place not in outer_places}


def _place_in(data: Any, problem: ErrorDetails) -> Place:
    """Return the problem's location without the names that pydantic gives to the alternatives of a union."""
    place = []
    for part in problem["loc"]:
        is_key = isinstance(data, dict) and part in data
        is_position = isinstance(data, list) and isinstance(part, int)
        if is_key or is_position:
            data = data[part]
            place.append(part)
    if problem["type"] == "missing":
        place.append(problem["loc"][-1])
    return tuple(place)


def _explain(schema: type[BaseModel], place: Place, problem: ErrorDetails) -> str:
    value = problem["input"]
    match problem["type"]:
        case "extra_forbidden":
            return f"unknown key {place[-1]!r}. {suggest(str(place[-1]), _valid_keys(schema, place[:-1]))}"
        case "missing":
            return "this key is required"
        case "literal_error":
            choices = problem["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
            return f"{value!r} is not one of {', '.join(choices)}. {suggest(str(value), choices)}"
        case "value_error":
            return str(problem["ctx"]["error"])
        case "model_type":
            return "expected keys and values here"
    message = problem["msg"].replace("Input should", "should")
    return f"{message}, but is {value!r}" if isinstance(value, str | int | float | None) else message


def _valid_keys(schema: type[BaseModel], place: Place) -> list[str]:
    """Return the keys that the section at this place accepts."""
    fields = {field.alias or name: field for name, field in schema.model_fields.items()}
    keys = [part for part in place if isinstance(part, str)]
    if not keys:
        return list(fields)
    if keys[0] not in fields:
        return []
    inner_schema = next(_schemas_in(fields[keys[0]].annotation), None)
    return _valid_keys(inner_schema, tuple(keys[1:])) if inner_schema else []


def _schemas_in(annotation: Any) -> Iterator[type[BaseModel]]:
    """Yield the pydantic classes that a type annotation names, such as `ModelSpec` in `list[ModelSpec]`."""
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _schemas_in(argument)
