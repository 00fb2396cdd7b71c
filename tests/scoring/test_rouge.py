"""Our own ROUGE-L against the rouge-score package's."""

import random

from rouge_score import rouge_scorer

from airflow_compass.scoring.rouge import rouge


def test_each_figure_equals_that_of_rouge_score():
    package = rouge_scorer.RougeScorer(["rouge1", "rouge2", "rougeL"], use_stemmer=True)
    draw = random.Random(0)
    words = ["the", "cats", "cat", "running", "ran", "!", "7"]
    for _ in range(100):
        text, *accepted = (" ".join(draw.choices(words, k=draw.randrange(90))) for _ in range(3))
        expected = {name: score.fmeasure for name, score in package.score_multi(accepted, text).items()}
        assert rouge(text, accepted) == expected
