"""A run's verdict and table as a message for a chat or an e-mail."""

import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from airflow_compass.records import Summary
from airflow_compass.records.decisions import Ruling
from airflow_compass.report.result import shortened
from airflow_compass.report.table import score_table
from airflow_compass.report.wording import headline_of, ruling_lines

_MOST_REASONS = 10
_MOST_TABLE_LINES = 41
_LONGEST_LINE = 600


@dataclass(frozen=True)
class Message:
    verdict: str
    """pass, inconclusive, fail or incomplete."""
    outcome: str
    """held, or goes on."""
    gated: bool | None
    title: str
    reasons: list[str]
    rulings: list[Ruling]
    table: str
    url: str

    @classmethod
    def about(cls, result: Mapping[str, Any], summary: Summary | None, notes: Sequence[str] = ()) -> "Message":
        """`result` is the gate task's. Without a summary, the run stopped before it had scores."""
        reasons, table = [*result["reasons"], *notes], ""
        title = headline_of(result["verdict"], result["outcome"], gated=result["gated"])
        if summary:
            reasons += [
                f"Optional, and left out: {shard.label}" for shard in summary.incomplete_shards if shard.optional
            ]
            table = "\n".join(_fitted(score_table(summary).splitlines(), _MOST_TABLE_LINES))
            title = f"{summary.name}: {title}, run {summary.run}"
        return cls(
            verdict=result["verdict"],
            outcome=result["outcome"],
            gated=result["gated"],
            title=title,
            reasons=_fitted(reasons, _MOST_REASONS),
            rulings=[Ruling(**ruling) for ruling in result["rulings"]],
            table=table,
            url=result["url"],
        )

    @property
    def body(self) -> str:
        parts = ("\n".join(self.reasons), "\n".join(ruling_lines(self.rulings)), self.table)
        return "\n\n".join(filter(None, parts))

    @property
    def text(self) -> str:
        """For where nothing is read as markup."""
        return f"{self.title}\n\n{self.body}\n\n{self.url}"

    @property
    def markdown(self) -> str:
        """For Slack and its like. What came from data stays inside a code block, and can mention no one."""
        inert = html.escape(f"{self.title}\n\n{self.body}", quote=False).replace("`", "'")
        return f"```\n{inert}\n```\n{self.url}"

    @property
    def html(self) -> str:
        title, body, url = map(html.escape, (self.title, self.body, self.url))
        return f'<h3>{title}</h3><pre>{body}</pre><p><a href="{url}">Open the results</a></p>'


def _fitted(lines: list[str], most: int) -> list[str]:
    return [line if len(line) <= _LONGEST_LINE else line[:_LONGEST_LINE] + "…" for line in shortened(lines, most)]
