"""WMT14, English and French: news translation, test split."""

from airflow_compass.datasets.catalog.helpers.shapes import add_columns
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.hub import Hub
from airflow_compass.datasets.rows import Row

SOURCE = Hub("wmt/wmt14", "b199e406369ec1b7634206d3ded5ba45de2fe696")
LANGUAGES = {"en": "English", "fr": "French"}


def _rows(pair: str) -> list[Row]:
    source, target = pair.split("-")
    return add_columns(
        SOURCE.rows("test", "fr-en"),
        text=lambda row: row["translation"][source],
        answer=lambda row: row["translation"][target],
        source=lambda _: LANGUAGES[source],
        target=lambda _: LANGUAGES[target],
    )


ENTRY = Entry(
    name="wmt14",
    title="WMT14, English and French",
    category="translation",
    licence="free for research",
    citation="Bojar et al. 2014",
    source=SOURCE,
    checked="schema",
    size=6006,
    subsets=["en-fr", "fr-en"],
    average="subsets",
    rows=_rows,
    settings={
        "prompt": "{source}: {text}\n{target}:",
        "chat_instruction": "Translate into {target}. Reply with the translation alone.",
        "answer": "answer",
        "scorer": "bleu",
    },
    max_tokens=512,
    base_stops=["\n"],
)
