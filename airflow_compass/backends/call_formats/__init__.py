"""Finding the calls of tools in what a model wrote, in the format of its family."""

from airflow_compass.backends.call_formats.base import CallFormat, find_blocks
from airflow_compass.backends.call_formats.families import FORMATS, MARKED_FORMATS
from airflow_compass.backends.call_formats.splitting import split_calls

__all__ = ["FORMATS", "MARKED_FORMATS", "CallFormat", "find_blocks", "split_calls"]
