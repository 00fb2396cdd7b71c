"""Translating OpenCompass's Python configs into specs. OpenCompass itself is not needed."""

from airflow_compass.opencompass.configs.experiment import Experiment, access_in_config, load_config
from airflow_compass.opencompass.configs.lookup import find_datasets, find_models, find_summarizer
from airflow_compass.opencompass.configs.spec_sources import load_spec_or_config

__all__ = [
    "Experiment",
    "access_in_config",
    "find_datasets",
    "find_models",
    "find_summarizer",
    "load_config",
    "load_spec_or_config",
]
