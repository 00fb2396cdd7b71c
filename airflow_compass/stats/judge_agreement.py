"""Whether a pairwise judge tells replies apart, going by how its verdicts in the two orders agree."""

import math
from dataclasses import dataclass
from statistics import NormalDist

_HARDLY_EVER = 0.2
"""The share of pairs with the same outcome in both orders, up to which the orders hardly ever agree."""
_SIGNIFICANCE = 0.05
_MOSTLY = 2 / 3
_USABLE_KAPPA = 0.3
"""The agreement beyond chance of a judge that is right in about three games of four."""
_Z_99 = NormalDist().inv_cdf(0.99)


@dataclass
class OrderCounts:
    """Pairs of replies, counted by the judge's verdicts in the two orders."""

    model_wins: int = 0
    """The model's reply won in both orders."""
    baseline_wins: int = 0
    first_wins: int = 0
    """Whichever reply was shown first won, so the orders contradict each other."""
    second_wins: int = 0
    ties: int = 0
    half_ties: int = 0
    """One order was a tie, and the other had a winner."""

    def add(self, share_shown_first: float, share_shown_second: float) -> None:
        """Add a pair by what the model earned in each order: 1 for a win, 0.5 for a tie and 0 for a loss."""
        match share_shown_first, share_shown_second:
            case 1, 1:
                self.model_wins += 1
            case 0, 0:
                self.baseline_wins += 1
            case 1, 0:
                self.first_wins += 1
            case 0, 1:
                self.second_wins += 1
            case 0.5, 0.5:
                self.ties += 1
            case _:
                self.half_ties += 1

    @property
    def pairs(self) -> int:
        return self.agreeing + self.first_wins + self.second_wins + self.half_ties

    @property
    def with_winner(self) -> int:
        """The number of pairs in which the same reply won in both orders."""
        return self.model_wins + self.baseline_wins

    @property
    def agreeing(self) -> int:
        return self.with_winner + self.ties

    def hardly_ever_agree(self) -> bool:
        """Whether few pairs agree, among enough to rule out a judge whose orders agree half of the time."""
        if not self.pairs or self.agreeing > _HARDLY_EVER * self.pairs:
            return False
        # The lower tail of the binomial distribution. Whole numbers cannot underflow.
        outcomes = ways = 1
        for agreeing in range(self.agreeing):
            ways = ways * (self.pairs - agreeing) // (agreeing + 1)
            outcomes += ways
        return outcomes / (1 << self.pairs) < _SIGNIFICANCE

    def agree_only_by_chance(self) -> bool:
        """Whether the verdicts look random, among enough pairs that those of a usable judge would not.

        A judge that answers at random agrees with itself on up to half of the pairs. So this takes Fleiss's kappa
        over the pairs without a tie, which is 0 for such a judge whatever its position bias.
        """
        decided = self.with_winner + self.first_wins + self.second_wins
        if not decided or self.agreeing >= _MOSTLY * self.pairs:
            return False
        if abs(self.model_wins - self.baseline_wins) > _Z_99 * math.sqrt(self.with_winner):
            # Chance favours neither side.
            return False
        share_of_first = (self.first_wins + self.with_winner / 2) / decided
        expected = 2 * share_of_first * (1 - share_of_first)
        # A pair agrees where the judge names two different positions, so the usual sign is reversed.
        kappa = self.with_winner / decided / expected - 1 if expected else 0.0
        margin = _Z_99 / math.sqrt(decided)
        return kappa < margin and kappa + margin < _USABLE_KAPPA
