"""BIG-Bench Hard: 27 tasks, each after the authors' three worked examples."""

from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.sources import GitHub
from airflow_compass.datasets.files.text_files import read_text
from airflow_compass.datasets.rows import Row
from airflow_compass.datasets.shapes import rows_of

SOURCE = GitHub("suzgunmirac/BIG-Bench-Hard", "9ee07bd481feebf959a6b59d61ea57bdcf30964d")
CUE = "\nA: Let's think step by step."


def _parts(task: str) -> tuple[str, list[Row]]:
    """A prompt file holds a canary, a rule, the task's description and the examples."""
    file = SOURCE.file(f"cot-prompts/{task}.txt")
    description, *examples = read_text(file).partition("-----\n")[2].strip().split("\n\nQ: ")
    solved = []
    for question, _, steps in (example.partition(CUE) for example in examples):
        solved.append({"input": question, "steps": steps, "target": steps.rpartition("answer is ")[2].rstrip(".")})
    return description, rows_of(solved, file)


ENTRY = Entry(
    name="bbh",
    title="BIG-Bench Hard",
    category="reasoning",
    licence="MIT",
    citation="Suzgun et al. 2022",
    source=SOURCE,
    checked="complete",
    size=6511,
    subsets=SOURCE.names("bbh/", ".json"),
    average="subsets",
    rows=lambda task: SOURCE.rows(f"bbh/{task}.json"),
    examples=lambda task: _parts(task)[1],
    settings={
        "prompt": "Q: {input}" + CUE,
        "chat_instruction": 'End your reply with "So the answer is" and the answer.',
        "solution": "{steps}",
        "answer": "target",
        "shots": 3,
        "scorer": {"exact": {"read": "stated", "ignore_case": True}},
    },
    for_subset=lambda task: {"instruction": _parts(task)[0]},
    max_tokens=1024,
    base_stops=["\n\nQ:"],
)
