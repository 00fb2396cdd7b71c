"""BFCL's function documents as tools, worded as its authors put them to models that call functions."""

import copy
import json
from typing import Any

from airflow_compass.records import Tool
from airflow_compass.scoring.bfcl.arguments import Language

_SYNTAX = {"python": "Python 3", "java": "Java 8 SDK", "javascript": "JavaScript"}
_JSON_TYPES = {"float": "number", "dict": "object", "tuple": "array", "any": "string"}


def as_tool(function: dict[str, Any], language: Language, *, names_language: bool = True) -> Tool:
    """Return the tool for a function: with the language's hints, and with the type names of JSON Schema."""
    description = function["description"]
    if names_language:
        description += f" Note that the provided function is in {_SYNTAX[language]} syntax."
    if "response" in function:
        description += f" The response field has the following schema: {json.dumps(function['response'])}"
    parameters = copy.deepcopy(function["parameters"])
    if language != "python":
        for parameter in parameters["properties"].values():
            _pass_as_string(parameter, "Java" if language == "java" else "JavaScript")
    _use_json_types(parameters)
    return Tool(name=function["name"], description=description, parameters=parameters)


def _pass_as_string(parameter: dict[str, Any], language: str) -> None:
    """Make a parameter a string of source code, and move its type into its description."""
    if parameter["type"] == "any":
        hint = f" This parameter can be of any type of {language} object in string representation."
    else:
        hint = f" This is {language} {parameter['type']} type parameter in string representation."
    if "items" in parameter:
        hint += (
            f" The list elements are of type {parameter.pop('items')['type']}; they are not in string representation."
        )
    if parameter["type"] == "dict" and "properties" in parameter:
        entries = json.dumps(parameter.pop("properties"))
        hint += f" The dictionary entries have the following schema; they are not in string representation. {entries}"
    parameter["description"] += hint
    parameter["type"] = "string"


def _use_json_types(schema: dict[str, Any]) -> None:
    type_name = schema.get("type", "string")
    schema["type"] = _JSON_TYPES.get(type_name, type_name)
    for parameter in schema.get("properties", {}).values():
        if parameter.get("type") == "float":
            parameter["format"] = "float"
            parameter["description"] += " This is a float type value."
        _use_json_types(parameter)
    if "items" in schema:
        _use_json_types(schema["items"])
