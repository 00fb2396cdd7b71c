"""Former names, until their last users have switched to errors.py."""

from airflow_compass.backends.api import errors

Fault = errors.ApiError
Kind = errors.ErrorKind
http_fault = errors.error_from_response
