"""Adding up the steps, calls and tokens of episodes."""

from collections import Counter

from airflow_compass.errors import abridged
from airflow_compass.records.scores import EpisodeCounts, EpisodeStatistics

_LEAST_CALLS_TO_DOUBT = 5


class EpisodeTally:
    """The running totals of the episodes that were scored."""

    def __init__(self) -> None:
        self.count = 0
        self.endings: Counter[str] = Counter()
        self._sums: Counter[str] = Counter()
        self._with_tokens = 0
        self._crashes: Counter[str] = Counter()
        self._working_tools: set[str] = set()

    def add(self, episode: EpisodeCounts) -> None:
        self.count += 1
        self.endings[episode.ending] += 1
        self._sums.update(steps=episode.steps, tool_calls=episode.tool_calls, tool_errors=episode.tool_errors)
        self._crashes.update(episode.crashes)
        self._working_tools.update(episode.working_tools)
        if episode.prompt_tokens is not None and episode.reply_tokens is not None:
            self._with_tokens += 1
            self._sums.update(prompt_tokens=episode.prompt_tokens, reply_tokens=episode.reply_tokens)

    def doubtful_tools(self) -> str | None:
        """Name the tools that never worked, in so many calls that they may well be broken."""
        if _LEAST_CALLS_TO_DOUBT <= self._sums["tool_calls"] <= self._sums["tool_errors"]:
            return "a tool"
        crashing = {name for name, crashes in self._crashes.items() if crashes >= _LEAST_CALLS_TO_DOUBT}
        return abridged(sorted(crashing - self._working_tools)) or None

    def statistics(self, model: str, dataset: str) -> EpisodeStatistics:
        sums, with_tokens = self._sums, self._with_tokens
        return EpisodeStatistics(
            model=model,
            dataset=dataset,
            episodes=self.count,
            mean_steps=sums["steps"] / self.count,
            mean_tool_calls=sums["tool_calls"] / self.count,
            mean_tool_errors=sums["tool_errors"] / self.count,
            mean_prompt_tokens=sums["prompt_tokens"] / with_tokens if with_tokens else None,
            mean_reply_tokens=sums["reply_tokens"] / with_tokens if with_tokens else None,
            out_of_steps=self.endings["max_steps"],
            out_of_window=self.endings["window"],
        )
