"""Rendering the texts of a spec that is written in a DAG, so that each means what it would in a file."""

from collections.abc import Mapping
from typing import Any

from jinja2 import Environment, Undefined


def render_text(text: str, context: Mapping[str, Any], environment: Environment) -> Any:
    """Render a template. Unlike Airflow's rendering, this keeps a last line break and never reads text as Python.

    Under native rendering, a lone expression still gives its value, such as a list or a number.
    """
    delimiters = (environment.variable_start_string, environment.block_start_string, environment.comment_start_string)
    if not any(delimiter in text for delimiter in delimiters):
        return text
    parts: list[Any] = list(environment.overlay(keep_trailing_newline=True).from_string(text).generate(context))
    if len(parts) == 1 and not isinstance(parts[0], Undefined):
        return parts[0]
    return "".join(map(str, parts))
