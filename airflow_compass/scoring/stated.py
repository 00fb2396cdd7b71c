"""The place from which the catalog's math entries still import `boxes`."""

from airflow_compass.scoring.answers.stated import boxes

__all__ = ["boxes"]
