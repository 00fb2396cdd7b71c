"""What the models did in their episodes, as a table."""

from collections.abc import Sequence

from airflow_compass.records.scores import EpisodeStatistics
from airflow_compass.report.table import text_table

EPISODES_HEADER = (
    "dataset",
    "model",
    "episodes",
    "steps",
    "calls",
    "tool errors",
    "prompt tokens",
    "reply tokens",
    "out of steps",
    "out of window",
)
EPISODES_NOTE = "Steps, calls, errors and tokens are means for one episode."


def episodes_table(statistics: Sequence[EpisodeStatistics]) -> str:
    """Return a table of each model's episodes on each dataset."""
    table = text_table(EPISODES_HEADER, map(episode_cells, statistics), text_columns=2)
    return f"{table}\n{EPISODES_NOTE}"


def episode_cells(row: EpisodeStatistics) -> tuple[str, ...]:
    """Return the row's text for each column of `EPISODES_HEADER`."""
    return (
        row.dataset,
        row.model,
        f"{row.episodes:,}",
        f"{row.mean_steps:.1f}",
        f"{row.mean_tool_calls:.1f}",
        f"{row.mean_tool_errors:.1f}",
        _tokens_text(row.mean_prompt_tokens),
        _tokens_text(row.mean_reply_tokens),
        f"{row.out_of_steps:,}",
        f"{row.out_of_window:,}",
    )


def _tokens_text(mean: float | None) -> str:
    return "-" if mean is None else f"{mean:,.0f}"
