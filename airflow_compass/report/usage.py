"""Tokens and cost as a table of text."""

from collections.abc import Sequence

from airflow_compass.records import Usage
from airflow_compass.report.table import text_table

_HEADER = ("model", "asked", "cached", "prompt tokens", "reply tokens", "mean seconds", "cost", "saved")


def usage_table(usages: Sequence[Usage]) -> str:
    """Return a table of each model's replies, tokens, latency and cost."""
    rows = []
    for usage in usages:
        counts = (usage.replies, usage.cached_replies, usage.prompt_tokens, usage.reply_tokens)
        amounts = (usage.mean_seconds, usage.cost, usage.saved)
        rows.append((usage.model, *(f"{count:,}" for count in counts), *map(amount_text, amounts)))
    return text_table(_HEADER, rows, text_columns=1)


def amount_text(value: float | None) -> str:
    """Format money or seconds with two decimals. A small amount gets two significant digits, so it is never 0.00."""
    if value is None:
        return "-"
    if value >= 0.1 or value == 0:
        return f"{value:,.2f}"
    return f"{value:.2g}"
