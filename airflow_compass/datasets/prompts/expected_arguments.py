"""Checks the arguments of an expected call against its tool, so that a model can give them."""

from typing import Any

from airflow_compass.errors import suggest
from airflow_compass.records import Tool
from airflow_compass.scoring.tool_calls.schemas import ValueSchema, schema_of
from airflow_compass.scoring.tool_calls.values import ANY_OF, is_choice, right_values, schema_violation


def checked_arguments(arguments: dict[str, Any], tool: Tool, *, is_padded: bool) -> dict[str, Any]:
    """Return the arguments without the nulls that only stand for an argument that is left out.

    Args:
        arguments: The arguments as the file has them.
        tool: The tool that they are for.
        is_padded: Whether they come from a format that fills in null for the keys of other rows.

    Raises:
        ValueError: They break the tool's schema. The message goes on from "the expected call of NAME".
    """
    schema = schema_of(tool)
    cleaned: dict[str, Any] = _without_idle_nulls(arguments, schema.at_root(), is_padded=is_padded)
    for variant in right_values(cleaned):
        if violation := schema_violation(variant, schema):
            raise ValueError(f"breaks the tool's schema: {violation}. Mend the call or the schema.")
        root = schema.at_root().fitted_to(variant)
        for key in variant:
            if key not in root.declared_keys and not root.takes_other_keys:
                raise ValueError(f"has {key!r}, which is no parameter of it. {suggest(key, root.declared_keys)}")
    return cleaned


def _without_idle_nulls(value: Any, schema: ValueSchema, *, is_padded: bool) -> Any:
    if isinstance(value, list):
        schema = schema.fitted_to(value)
        return [
            _without_idle_nulls(item, schema.of_item(position), is_padded=is_padded)
            for position, item in enumerate(value)
        ]
    if not isinstance(value, dict):
        return value
    stated = {key: item for key, item in value.items() if item is not None}
    if ANY_OF in stated:
        if not is_choice(stated) or all(item is None for item in stated[ANY_OF]):
            raise ValueError(f'has a faulty {ANY_OF}. Write it alone, with a list: {{"{ANY_OF}": ["Oslo", "OSL"]}}.')
        return {ANY_OF: [_without_idle_nulls(item, schema, is_padded=is_padded) for item in stated[ANY_OF]]}
    schema = schema.fitted_to(stated)
    return {
        key: _without_idle_nulls(item, schema.of_key(key), is_padded=is_padded)
        for key, item in value.items()
        if item is not None or schema.requires(key) or (not is_padded and _null_has_a_meaning(schema, key))
    }


def _null_has_a_meaning(parent: ValueSchema, key: str) -> bool:
    """Tell whether null is a valid value for an optional key, and another than leaving the key out."""
    if key not in parent.declared_keys:
        return parent.takes_other_keys
    return parent.defaults_of(key) != [None] and parent.of_key(key).admits(None)
