"""What the stages hand to each other. All but `Request` and `Access` is stored, so field names are a format."""

from airflow_compass.records.access import Access
from airflow_compass.records.base import FORMAT, Record
from airflow_compass.records.caveats import Caveat
from airflow_compass.records.datasets import PlannedDataset, PlannedSubset
from airflow_compass.records.environments import PlannedEnvironment
from airflow_compass.records.messages import IMAGE_MARK, Message, Preamble, characters, media_type
from airflow_compass.records.models import PlannedModel
from airflow_compass.records.plan import Plan, PlanHeader, SampleRange, Shard
from airflow_compass.records.requests import Decoding, EpisodeResult, Option, Reply, Request
from airflow_compass.records.samples import LETTERS, Rotation, Sample, SampleName, Wording
from airflow_compass.records.scorers import PlannedScorer
from airflow_compass.records.scores import (
    CascadeStatistics,
    Judgment,
    ScoreRow,
    ShardProblem,
    Status,
    Summary,
    Usage,
    Verdict,
)
from airflow_compass.records.tools import Tool, ToolCall

__all__ = [
    "FORMAT",
    "IMAGE_MARK",
    "LETTERS",
    "Access",
    "CascadeStatistics",
    "Caveat",
    "Decoding",
    "EpisodeResult",
    "Judgment",
    "Message",
    "Option",
    "Plan",
    "PlanHeader",
    "PlannedDataset",
    "PlannedEnvironment",
    "PlannedModel",
    "PlannedScorer",
    "PlannedSubset",
    "Preamble",
    "Record",
    "Reply",
    "Request",
    "Rotation",
    "Sample",
    "SampleName",
    "SampleRange",
    "ScoreRow",
    "Shard",
    "ShardProblem",
    "Status",
    "Summary",
    "Tool",
    "ToolCall",
    "Usage",
    "Verdict",
    "Wording",
    "characters",
    "media_type",
]
