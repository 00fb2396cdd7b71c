"""Confidence intervals for scores, and paired tests between models."""

from airflow_compass.stats.correction import CorrectedContrast, correct_together
from airflow_compass.stats.intervals import Mean
from airflow_compass.stats.paired import Contrast, Stratum

__all__ = ["Contrast", "CorrectedContrast", "Mean", "Stratum", "correct_together"]
