"""What all stored records share."""

from pydantic import BaseModel, ConfigDict

FORMAT = 1


class Record(BaseModel):
    """An immutable value that is stored as JSON. Its field names are part of the stored format."""

    model_config = ConfigDict(frozen=True, serialize_by_alias=True, ser_json_inf_nan="constants")
