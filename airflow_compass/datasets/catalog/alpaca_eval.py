"""AlpacaEval 1: everyday instructions, judged against text-davinci-003's answers."""

from airflow_compass.datasets.catalog.helpers.shapes import add_columns
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.github import GitHub

SOURCE = GitHub("tatsu-lab/alpaca_eval", "cd543a149df89434d8a54582c0151c0b945c3d20")

ENTRY = Entry(
    name="alpaca_eval",
    title="AlpacaEval 1",
    category="chat",
    licence="CC-BY-NC-4.0",
    citation="Li, Dubois et al. 2023",
    source=SOURCE,
    checked="complete",
    size=805,
    rows=lambda _: add_columns(
        SOURCE.rows("results/text_davinci_003/model_outputs.json"),
        output=lambda row: row["output"] if row["output"].strip() else "(no reply)",
    ),
    departure="The judge's prompt is not the authors', and it sees both orders where theirs sees a random one. "
    'The baseline\'s two empty answers are shown to it as "(no reply)".',
    settings={"prompt": "{instruction}", "answer": "output", "scorer": "pairwise"},
    max_tokens=2048,
)
