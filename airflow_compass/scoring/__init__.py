"""Scorers: each turns a reply into scores from 0 to 1. These are the names that a new scorer is written with."""

from airflow_compass.records.scorers import Metric, ScorerTraits
from airflow_compass.scoring.base import Attempt, BatchScorer, Score, Scorer, accuracy, references
from airflow_compass.scoring.registry import open_scorer, plan_scorer

__all__ = [
    "Attempt",
    "BatchScorer",
    "Metric",
    "Score",
    "Scorer",
    "ScorerTraits",
    "accuracy",
    "open_scorer",
    "plan_scorer",
    "references",
]
