import pytest

from airflow_compass.datasets import load_dataset
from airflow_compass.spec import DatasetSpec


@pytest.fixture
def load(project):
    """Return a function that writes a file and loads it as a dataset with the given keys."""

    def write_and_load(content, name="quiz.csv", seed=0, **keys):
        return load_dataset(DatasetSpec(name="quiz", path=str(project.write(name, content)), **keys), seed)

    return write_and_load
