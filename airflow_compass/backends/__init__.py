"""Backends run models. docs/guides/add-a-backend.md shows how to write one."""

from airflow_compass.backends.base import Backend, BackendOptions
from airflow_compass.backends.prompts import as_messages, as_text
from airflow_compass.backends.registry import open_backend, variables_of
from airflow_compass.backends.tool_calls import make_call
from airflow_compass.spec.backends import BackendTraits, traits_of

__all__ = [
    "Backend",
    "BackendOptions",
    "BackendTraits",
    "as_messages",
    "as_text",
    "make_call",
    "open_backend",
    "traits_of",
    "variables_of",
]
