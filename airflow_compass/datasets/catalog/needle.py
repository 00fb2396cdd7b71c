"""Needle in a haystack: one sentence hidden among filler.

A subset names a length in words, and any length up to the limit may be asked.
"""

from airflow_compass import limits
from airflow_compass.datasets.catalog.helpers.generated import StableRandom, parse_length, require_total_length
from airflow_compass.datasets.catalog.helpers.protocols import short_answer
from airflow_compass.datasets.catalog.helpers.shapes import make_rows
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.rows import Row

SOURCE = "generated"
PLACES = "harbour orchard library quarry meadow station market valley bridge garden forest village"
STATES = "quiet crowded windy sunny muddy empty frozen bright"
TIMES = "dawn noon dusk night"
DEPTHS, TRIALS = 11, 5
WORDS_PER_SENTENCE = 6


def _rows(length: str) -> list[Row]:
    items = []
    for number in range(DEPTHS * TRIALS):
        random = StableRandom("needle", length, number)
        count = parse_length(length) // WORDS_PER_SENTENCE
        sentences = random.sentences("The {} was {} at {}.", (PLACES, STATES, TIMES), count)
        place, code = random.word(PLACES), random.digits(7)
        depth = number % DEPTHS
        sentences.insert(len(sentences) * depth // (DEPTHS - 1), f"The secret number of the {place} is {code}.")
        items.append({"text": " ".join(sentences), "place": place, "answer": code})
    return make_rows(items, f"needle/{length}")


ENTRY = Entry(
    name="needle",
    title="Needle in a haystack",
    category="long_context",
    licence="generated",
    citation="after Kamradt 2023",
    source=SOURCE,
    checked="complete",
    subsets=["1k", "4k", "16k"],
    open_subsets=True,
    check_subsets=lambda subsets: require_total_length("needle", subsets, limits.MAX_NEEDLE_WORDS, "words"),
    rows=_rows,
    **short_answer("{text}\nQuestion: What is the secret number of the {place}?\nAnswer:", scorer="number"),
)
