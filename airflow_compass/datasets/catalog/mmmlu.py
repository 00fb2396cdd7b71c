"""MMMLU: MMLU's test split, translated by people into 14 languages."""

from airflow_compass.datasets.catalog.helpers.protocols import multiple_choice
from airflow_compass.datasets.catalog.helpers.shapes import add_columns
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.hub import Hub
from airflow_compass.datasets.rows import Row

SOURCE = Hub("openai/MMMLU", "325a01dc3e173cac1578df94120499aaca2e2504")
LANGUAGES = "AR_XY BN_BD DE_DE ES_LA FR_FR HI_IN ID_ID IT_IT JA_JP KO_KR PT_BR SW_KE YO_NG ZH_CN"


def _rows(language: str) -> list[Row]:
    # The Hub's CSV reader turns the option "None" into a missing value.
    return add_columns(
        SOURCE.rows("test", language), options=lambda row: [row.text(letter) or "None" for letter in "ABCD"]
    )


ENTRY = Entry(
    name="mmmlu",
    title="MMMLU",
    category="multilingual",
    licence="MIT",
    citation="OpenAI 2024",
    source=SOURCE,
    checked="schema",
    subsets=LANGUAGES.split(),
    average="subsets",
    rows=_rows,
    **multiple_choice("{Question}", answer="Answer", answer_is="letter"),
)
