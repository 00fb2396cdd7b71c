"""Writing a right call from the values that BFCL accepts, so that the scorer can be tried on it."""

import json
from collections.abc import Iterator
from typing import Any

from airflow_compass.scoring.bfcl.arguments import OMITTED, Parameter
from airflow_compass.scoring.bfcl.calls import ExpectedCall


def right_arguments(expected: ExpectedCall) -> dict[str, Any]:
    """Return an accepted argument for each parameter that must be given. Where none passes, return the first."""
    arguments = {}
    for name in expected.accepted:
        parameter = expected.parameter(name)
        if parameter and expected.needs(name):
            candidates = list(candidate_arguments(parameter)) or [None]
            arguments[name] = next((each for each in candidates if not parameter.fault(each)), candidates[0])
    return arguments


def candidate_arguments(parameter: Parameter) -> Iterator[Any]:
    """Yield ways to write each accepted value as an argument."""
    for option in parameter.accepted:
        value = _with_one_value_a_key(option)
        if parameter.language == "python":
            yield from (value, option)
        elif isinstance(value, str):
            yield value
        elif parameter.language == "javascript":
            yield json.dumps(value)
        else:
            yield from _java_spellings(value, parameter)


def _with_one_value_a_key(option: Any) -> Any:
    """In an accepted object, or a list of them, each key has a list of accepted values. Take the first."""
    if isinstance(option, list):
        return list(map(_with_one_value_a_key, option))
    if isinstance(option, dict):
        return {key: values[0] for key, values in option.items() if values and OMITTED not in values}
    return option


def _java_spellings(value: Any, parameter: Parameter) -> Iterator[str]:
    if isinstance(value, dict):
        entries = " ".join(f"put({json.dumps(key)}, {json.dumps(item)});" for key, item in value.items())
        yield f"new HashMap<String, Object>() {{{{ {entries} }}}}"
    elif isinstance(value, list):
        quoted = [_java_scalar(item, parameter.item_type_name) for item in value]
        for items in (", ".join(quoted), ", ".join(map(str, value))):
            yield (
                f"new Object[]{{{items}}}"
                if parameter.type_name == "Array"
                else f"new ArrayList<>(Arrays.asList({items}))"
            )
    else:
        yield _java_scalar(value, parameter.type_name)


def _java_scalar(value: Any, type_name: str | None) -> str:
    return json.dumps(value) + {"long": "L", "float": "f"}.get(type_name or "", "")
