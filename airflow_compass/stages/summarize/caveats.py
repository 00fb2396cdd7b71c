"""The caveats of one model's scores on one dataset. A new kind is one more step in `CaveatRules.caveats`."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

from airflow_compass.quality.replies import allowed_flaws, unclear_advice
from airflow_compass.records import Caveat, Decoding, PlannedModel
from airflow_compass.records.caveats import failed_caveat, shortened_caveat
from airflow_compass.spec.datasets import Reader
from airflow_compass.stages.summarize.tally import Coverage, Tally

NO_WINNER = "no_winner"
"""The kind of caveat of a win rate in which the judge never preferred a reply."""
_UNCLEAR = "unclear"


@dataclass(frozen=True)
class CaveatRules:
    """The settings that decide which caveats a tally has."""

    model: PlannedModel
    decoding: Decoding
    tolerated_cut_off: float
    """The spec's `quality.max_share.cut_off`."""

    def caveats(self, tally: Tally, *, higher_is_better: bool, judge_found_no_winner: bool) -> Iterator[Caveat]:
        """Yield the caveats of a tally that has a score. Several may be of one kind."""
        coverage = tally.coverage()
        replies = coverage.samples * coverage.repeats
        yield from self.cut_off(tally, higher_is_better=higher_is_better)
        if coverage.failed:
            yield failed_caveat(coverage.failed, replies)
        if coverage.shortened:
            yield shortened_caveat(coverage.shortened, replies)
        if out_of_steps := tally.episodes.endings["max_steps"]:
            yield Caveat(
                kind="out_of_steps",
                replies=out_of_steps,
                message=f"{out_of_steps} of {replies} episodes reached their limit of steps, and were scored as they "
                "stood. Read them with compass samples. If the model was getting on, raise the dataset's max_steps.",
            )
        if out_of_window := tally.episodes.endings["window"]:
            yield Caveat(
                kind="out_of_window",
                replies=out_of_window,
                message=f"{out_of_window} of {replies} episodes outgrew the model's window, and were scored as they "
                "stood. Give the model a larger window, or have the tools return less.",
            )
        if tools := tally.episodes.doubtful_tools():
            yield Caveat(
                kind="tool_errors",
                replies=tally.episodes.count,
                message=f"Every call of {tools} ended in an error, so the model cannot use it, or it is broken. "
                "Read the errors with compass samples.",
            )
        if judge_found_no_winner and tally.judged:
            yield Caveat(
                kind=NO_WINNER,
                replies=tally.judged,
                message=f"The judge preferred the same reply in both orders for none of {tally.judged} samples. "
                "The replies may be equally good, or it cannot tell them apart. Read its verdicts with compass "
                "samples, and give it a sharper rubric or choose another judge.",
            )

    def cut_off(self, tally: Tally, *, higher_is_better: bool) -> Iterator[Caveat]:
        """Yield a caveat for each cause of cut-off replies that bent the score."""
        cut_offs, coverage = tally.cut_offs, tally.coverage()
        replies = coverage.samples * coverage.repeats

        def caveat(count: int, cause_and_fix: str) -> Caveat:
            message = f"{count} of {replies} replies were cut off {cause_and_fix}"
            return Caveat(kind="cut_off", replies=count, message=message)

        if self.decoding.is_users_limit:
            limit = self.model.spec.max_tokens_in_body or self.decoding.max_tokens
            if cut_offs.total:
                yield caveat(
                    cut_offs.total,
                    f"at your max_tokens of {limit}. Raise generation.max_tokens, or remove it.",
                )
            return

        if cut_offs.while_reasoning and self.model.spec.reasoning is False:
            yield caveat(
                cut_offs.while_reasoning,
                "while reasoning, for which reasoning: false gives no room. Remove that key, or set a higher "
                "generation.max_tokens.",
            )
        elif cut_offs.while_reasoning:
            yield caveat(
                cut_offs.while_reasoning,
                "while reasoning, at the end of their room, of the model's window or of what its server allows. Set a "
                "higher generation.max_tokens, give the model a larger window, or have it reason less.",
            )

        # A base model often runs on after its answer, which costs it nothing. Where lower is better, a reply that
        # is cut off may earn the best value by that alone.
        harmed = cut_offs.short_of_full_marks if higher_is_better else cut_offs.total - cut_offs.while_reasoning
        if harmed > allowed_flaws(self.tolerated_cut_off, replies - coverage.failed):
            yield caveat(
                harmed,
                "at the limit for an answer, which may have changed their marks. "
                "If the model needs more tokens, set a higher generation.max_tokens.",
            )


def unclear_caveat(coverage: Coverage, rises: Mapping[str, float | None], reader: Reader) -> Caveat:
    """Return the caveat that the metrics of a score with unclear replies share.

    Args:
        coverage: The score's counts.
        rises: The points that those replies could add to each metric, the primary one first. None where not known.
        reader: The dataset's reader.
    """
    (primary, rise), *others = rises.items()
    if rise is None:
        effect = f"{primary} could move by an unknown amount"
    else:
        effect = f"{primary} could be up to {_points(rise)} higher"
        largest = max((other or 0.0 for _, other in others), default=0.0)
        if largest > rise and _points(largest) != _points(rise):
            effect += f", and another metric up to {_points(largest)}"
    message = (
        f"{coverage.unclear} of {coverage.samples * coverage.repeats} replies are unclear and score as unanswered, "
        f"so {effect}. List them with compass samples --status unclear, and {unclear_advice(reader)}."
    )
    return Caveat(kind=_UNCLEAR, replies=coverage.unclear, message=message)


def with_unclear_rise(caveats: Iterable[Caveat], rise: float | None) -> list[Caveat]:
    """Say in a group's caveats how far its own score could move, before what its datasets' messages say of theirs."""
    reworded = []
    for caveat in caveats:
        if caveat.kind == _UNCLEAR and rise is not None:
            message = f"The group's score could be up to {_points(rise)} higher. {caveat.message}"
            reworded.append(caveat.model_copy(update={"message": message}))
        else:
            reworded.append(caveat)
    return reworded


def _points(rise: float) -> str:
    # Rounded up, so that it stays a bound. The nudge keeps 10.000…01 at 10.
    return f"{math.ceil(10 * rise - 1e-6) / 10:.1f} points"
