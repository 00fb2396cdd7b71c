"""From a spec's dataset to its samples: catalog entries and users' own files take the same way."""

from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.hub import Hub
from airflow_compass.datasets.files.readers import read_rows
from airflow_compass.datasets.files.sources import GitHub
from airflow_compass.datasets.loading import Dataset, load_dataset
from airflow_compass.datasets.rows import Row

__all__ = ["Dataset", "Entry", "GitHub", "Hub", "Row", "load_dataset", "read_rows"]
