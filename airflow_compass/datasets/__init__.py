"""Turns a spec's dataset into samples. Catalog entries and users' own files take the same way.

`files` fetches files and reads their rows, `prompts` turns rows into questions, and `catalog` holds the built-in
entries. Each of them imports only from those before it.
"""

from airflow_compass.datasets.dataset import Dataset
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.github import GitHub
from airflow_compass.datasets.files.hub import Hub
from airflow_compass.datasets.files.readers import read_rows
from airflow_compass.datasets.loading import load_dataset
from airflow_compass.datasets.rows import Row

__all__ = ["Dataset", "Entry", "GitHub", "Hub", "Row", "load_dataset", "read_rows"]
