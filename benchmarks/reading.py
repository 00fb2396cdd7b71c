"""How the time to read a reply grows with its length, where the reply is stuck in a loop."""

import time
from pathlib import Path

from airflow_compass.records import Reply, Sample
from airflow_compass.scoring import Attempt, Scorer, open_scorer, plan_scorer

SHORT, LONG = 100_000, 1_000_000
LOOPS = ["A is correct. ", "The answer is ", "7 or ", "\\( ", "\\boxed{", "!", "1", "if a, ", "答案是", "Ann Lee and "]
SCORERS = {
    "choice": ("choice", "B"),
    "letters": ({"letters": {"several": True}}, "AC"),
    "number": ("number", "8"),
    "math": ("math", "8"),
    "exact": ({"exact": {"read": "stated"}}, "fig pear"),
    "f1": ("f1", "Red Sea"),
}


def looping_replies(_: Path) -> None:
    """Show, for each scorer, the loop for which ten times the reply costs the most."""
    for name, (settings, reference) in SCORERS.items():
        scorer = open_scorer(plan_scorer(settings, name))
        choices = ["Iron", "Mercury", "Copper"] if name == "choice" else []
        sample = Sample(index=0, question=[{"role": "user", "content": "Which?"}], choices=choices, reference=reference)
        seconds = {loop: [_seconds(scorer, sample, loop, length) for length in (SHORT, LONG)] for loop in LOOPS}
        steepest = max(LOOPS, key=lambda loop: seconds[loop][1] / seconds[loop][0])
        short, long = seconds[steepest]
        slowest = max(long for _, long in seconds.values())
        print(f"{name}: at most {long / short:.1f}x the time (for {steepest!r}), and at most {slowest:.1f} s for 1 MB")


def _seconds(scorer: Scorer, sample: Sample, loop: str, length: int) -> float:
    attempt = Attempt(sample, Reply(text=loop * (length // len(loop.encode()))))
    start = time.process_time()
    scorer.score(attempt)
    return time.process_time() - start
