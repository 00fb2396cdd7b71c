"""WMT22, general translation: German to English and English to Chinese. BLEU and chrF are against reference A."""

from airflow_compass.datasets.catalog.helpers.shapes import make_rows, read_lines
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.github import GitHub
from airflow_compass.datasets.rows import Row

SOURCE = GitHub("wmt-conference/wmt22-news-systems", "20240a2e96a50e823ea8cdf37fd8af52547146e3")
LANGUAGES = {"de": "German", "en": "English", "zh": "Chinese"}


def _rows(pair: str) -> list[Row]:
    source, target = pair.split("-")
    file = SOURCE.file(f"txt/sources/generaltest2022.{pair}.src.{source}")
    references = [
        read_lines(SOURCE.file(f"txt/references/generaltest2022.{pair}.ref.{name}.{target}")) for name in "AB"
    ]
    items = [
        {"text": text, "answer": translations, "source": LANGUAGES[source], "target": LANGUAGES[target]}
        for text, *translations in zip(read_lines(file), *references, strict=True)
    ]
    return make_rows(items, file)


ENTRY = Entry(
    name="wmt22",
    title="WMT22, general translation",
    category="translation",
    licence="free for research",
    citation="Kocmi et al. 2022",
    source=SOURCE,
    checked="complete",
    size=4021,
    subsets=["de-en", "en-zh"],
    average="subsets",
    rows=_rows,
    settings={
        "prompt": "{source}: {text}\n{target}:",
        "chat_instruction": "Translate into {target}. Reply with the translation alone.",
        "answer": "answer",
    },
    for_subset=lambda pair: {
        "scorer": {"bleu": {"tokenize": "zh" if pair.endswith("zh") else "13a", "first_reference": True}}
    },
    max_tokens=512,
    base_stops=["\n"],
)
