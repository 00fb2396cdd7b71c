"""Key-value retrieval: one key's value in a JSON object of random pairs. A subset names the number of pairs."""

import json

from airflow_compass import limits
from airflow_compass.datasets.catalog.helpers.generated import StableRandom, parse_length, require_total_length
from airflow_compass.datasets.catalog.helpers.protocols import override, short_answer
from airflow_compass.datasets.catalog.helpers.shapes import make_rows
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.rows import Row

SOURCE = "generated"
DEPTHS, TRIALS = 11, 5


def _rows(pairs: str) -> list[Row]:
    items = []
    for number in range(DEPTHS * TRIALS):
        random = StableRandom("kv_retrieval", pairs, number)
        table = {random.uuid(): random.uuid() for _ in range(parse_length(pairs))}
        depth = number % DEPTHS
        key = list(table)[(len(table) - 1) * depth // (DEPTHS - 1)]
        items.append({"table": json.dumps(table), "key": key, "answer": table[key]})
    return make_rows(items, f"kv_retrieval/{pairs}")


ENTRY = Entry(
    name="kv_retrieval",
    title="Key-value retrieval",
    category="long_context",
    licence="generated",
    citation="after Liu et al. 2023",
    source=SOURCE,
    checked="complete",
    subsets=["75", "140", "300"],
    open_subsets=True,
    check_subsets=lambda subsets: require_total_length("kv_retrieval", subsets, limits.MAX_RETRIEVAL_PAIRS, "pairs"),
    rows=_rows,
    **override(
        short_answer(
            "{table}\nQuestion: What is the value of the key {key}?\nAnswer:", scorer={"exact": {"read": "anywhere"}}
        ),
        max_tokens=128,
    ),
)
