"""The caveats of one model's scores on one dataset. A new kind is one more step in `CaveatRules.caveats`."""

from collections.abc import Iterator
from dataclasses import dataclass

from airflow_compass.quality.replies import allowed_flaws
from airflow_compass.records import Caveat, Decoding, PlannedModel
from airflow_compass.records.caveats import failed_caveat, shortened_caveat
from airflow_compass.stages.summarize.tally import Tally

NO_WINNER = "no_winner"
"""The kind of caveat of a win rate in which the judge never preferred a reply."""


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
