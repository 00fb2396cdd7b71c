"""Adding up the steps, calls and tokens of episodes."""

from collections import Counter

from airflow_compass.records.scores import EpisodeCounts, EpisodeStatistics

_LEAST_CALLS_TO_DOUBT = 5


class EpisodeTally:
    """The running totals of the episodes that were scored."""

    def __init__(self) -> None:
        self.count = 0
        self.endings: Counter[str] = Counter()
        self._sums: Counter[str] = Counter()
        self._with_tokens = 0

    def add(self, episode: EpisodeCounts) -> None:
        self.count += 1
        self.endings[episode.ending] += 1
        self._sums.update(steps=episode.steps, tool_calls=episode.tool_calls, tool_errors=episode.tool_errors)
        if episode.prompt_tokens is not None and episode.reply_tokens is not None:
            self._with_tokens += 1
            self._sums.update(prompt_tokens=episode.prompt_tokens, reply_tokens=episode.reply_tokens)

    @property
    def has_only_tool_errors(self) -> bool:
        """Whether every call ended in an error, in so many that the tools may well be broken."""
        return _LEAST_CALLS_TO_DOUBT <= self._sums["tool_calls"] <= self._sums["tool_errors"]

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
