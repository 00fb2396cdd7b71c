"""Making any text fit to store. JSON and Python allow half of a surrogate pair, which UTF-8 cannot encode."""

from typing import Any, TypeVar

from pydantic import BaseModel
from pydantic_core import PydanticSerializationError

from airflow_compass.text import mend_text

Value = TypeVar("Value")
Model = TypeVar("Model", bound=BaseModel)


def storable(record: Model) -> Model:
    """Return the record itself if it can be stored, and else a copy in which each text is mended."""
    try:
        record.__pydantic_serializer__.to_json(record, exclude_defaults=True)
    except PydanticSerializationError:
        return _mended(record)
    return record


def json_of(record: BaseModel, **options: Any) -> bytes:
    """Serialize a record, whatever text it holds. The options are pydantic's."""
    serialize = record.__pydantic_serializer__.to_json
    try:
        return serialize(record, **options)
    except PydanticSerializationError:
        return serialize(_mended(record), **options)


def _mended(value: Value) -> Value:
    copy: Any = value
    if isinstance(value, str):
        copy = mend_text(value)
    elif isinstance(value, BaseModel):
        copy = value.model_copy(update={name: _mended(getattr(value, name)) for name in value.model_fields_set})
    elif isinstance(value, dict):
        copy = {_mended(key): _mended(item) for key, item in value.items()}
    elif isinstance(value, list):
        copy = [_mended(item) for item in value]
    elif isinstance(value, tuple):
        # A named tuple is built by `_make`.
        copy = getattr(type(value), "_make", tuple)(map(_mended, value))
    return copy  # type: ignore[no-any-return]
