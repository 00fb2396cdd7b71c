"""Measuring how fast a model that loads weights is, so that later plans size their shards by it."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from airflow_compass.records import PlanHeader, Reply, Shard
from airflow_compass.results.requests import CHARACTERS_PER_TOKEN, unshared_tokens
from airflow_compass.stages.infer.conversations import Conversation
from airflow_compass.store.speeds import Load, Measurements, ReplyLength, Timing, reply_length_key

# Fewer leave the engine half empty, and would make it seem slower than it is.
_FEWEST_TIMED_SAMPLES = 500


class ShardMeasurement:
    """Counts the tokens of the replies that one try of a shard gets from its model."""

    def __init__(self, plan: PlanHeader, shard: Shard) -> None:
        self._plan, self._shard = plan, shard
        self._prompt_tokens = 0.0
        self._seen_preambles: set[str] = set()
        self._samples: Counter[str] = Counter()
        self._reply_tokens: Counter[str] = Counter()

    def add(self, conversation: Conversation, replies: Sequence[Reply]) -> None:
        """Count a conversation that has ended, unless it failed or another run has answered it."""
        last, sample = replies[-1], conversation.sample
        if last.error is not None or last.run != self._plan.run or sample is None:
            return
        self._samples[conversation.dataset] += 1
        self._reply_tokens[conversation.dataset] += sum(reply.reply_tokens or 0 for reply in replies)
        # As plan counts them, so that what is wrong in that count is made up for by the measured rate.
        if conversation.opening.name.repeat == 0 or self._plan.datasets[conversation.dataset].circular:
            self._prompt_tokens += unshared_tokens(sample)
        if sample.preamble.digest not in self._seen_preambles:
            self._seen_preambles.add(sample.preamble.digest)
            self._prompt_tokens += sample.preamble.length / CHARACTERS_PER_TOKEN

    def result(self, usage: Mapping[str, int], stopped: Collection[str]) -> Measurements:
        """Return what was measured, given the client's sums. The replies of a `stopped` dataset are not typical."""
        loads, timings, lengths = [], [], {}
        if usage.get("loads"):
            loads.append(Load(seconds=usage["load_microseconds"] / 1e6 / usage["loads"]))
        # Plan cannot count an episode's prompts, and the engine may have waited for its tools.
        is_typical = not stopped and not self._plan.has_episodes(self._shard)
        if usage.get("inference_microseconds") and self._samples.total() >= _FEWEST_TIMED_SAMPLES and is_typical:
            timing = Timing(
                prompt_tokens=round(self._prompt_tokens),
                reply_tokens=self._reply_tokens.total(),
                seconds=usage["inference_microseconds"] / 1e6,
            )
            timings.append(timing)
        for piece in self._shard.pieces:
            dataset, samples = self._plan.datasets[piece.dataset], self._samples[piece.dataset]
            if dataset.method == "gen" and samples and dataset.name not in stopped:
                key = reply_length_key(self._plan.models[self._shard.model], dataset, piece.decoding)
                lengths[key] = ReplyLength(tokens=self._reply_tokens[dataset.name] / samples, replies=samples)
        return Measurements(loads=loads, timings=timings, reply_lengths=lengths)
