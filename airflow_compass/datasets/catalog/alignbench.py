"""AlignBench v1.1: Chinese requests, rated from 1 to 10 beside a reference, on dimensions that suit each."""

from airflow_compass.datasets.catalog.helpers.shapes import add_columns, read_json
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.github import GitHub
from airflow_compass.datasets.rows import Row

SOURCE = GitHub("THUDM/AlignBench", "5b79d4a84e566db26e755c719935c62a0e1b0527")
RUBRIC = (
    "从这些方面评价回答：\n{dimensions}\n参考答案大约相当于8分。有事实错误或答非所问的回答不超过4分。篇幅长不加分。"
)


def _rows(category: str) -> list[Row]:
    question_types = read_json(SOURCE.file("config/subcategory_question_mapping.json"))
    dimensions_by_type = read_json(SOURCE.file("config/dimension_set.json"))
    definitions = read_json(SOURCE.file("config/dimension_definition.json"))

    def list_dimensions(row: Row) -> str:
        names = dimensions_by_type[question_types[row["subcategory"]]]
        return "\n".join(f"{name}：{definitions[name]}" for name in names)

    rows = [row for row in SOURCE.rows("data/data_v1.1_release.jsonl") if row["category"] == category]
    return add_columns(rows, dimensions=list_dimensions)


ENTRY = Entry(
    name="alignbench",
    title="AlignBench v1.1",
    category="chat",
    licence="not stated",
    citation="Liu et al. 2023",
    source=SOURCE,
    checked="complete",
    size=683,
    subsets=("数学计算", "逻辑推理", "基本任务", "中文理解", "综合问答", "文本写作", "角色扮演", "专业能力"),
    average="subsets",
    rows=_rows,
    departure=(
        "The score is ten times the rating, and the judge's prompt is not the authors'. They sample replies, and give "
        "the first two categories half of the total; here replies are greedy, and all eight weigh the same."
    ),
    settings={"prompt": "{question}", "answer": "reference", "scorer": {"judge": {"rubric": RUBRIC, "scale": [1, 10]}}},
    max_tokens=2048,
)
