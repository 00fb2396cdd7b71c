"""TNEWS: the section of a news headline, public test split."""

from airflow_compass.datasets.catalog.helpers.protocols import multiple_choice
from airflow_compass.datasets.catalog.helpers.shapes import labels_as_options
from airflow_compass.datasets.entry import Entry
from airflow_compass.datasets.files.github import GitHub

SOURCE = GitHub("CLUEbenchmark/FewCLUE", "62a02c6f31cf32814cfe522f78ef088228840f8d")
CODES = "story culture entertainment sports finance house car edu tech military travel world stock agriculture game"
SECTIONS = "故事 文化 娱乐 体育 财经 房产 汽车 教育 科技 军事 旅游 国际 股票 农业 游戏"
LABELS = {f"news_{code}": section for code, section in zip(CODES.split(), SECTIONS.split(), strict=True)}

ENTRY = Entry(
    name="tnews",
    title="TNEWS",
    category="chinese",
    licence="not stated",
    citation="Xu et al. 2021",
    source=SOURCE,
    checked="complete",
    size=2010,
    rows=lambda _: labels_as_options(SOURCE.rows("datasets/tnews/test_public.json"), LABELS, "label_desc"),
    **multiple_choice("标题：{sentence}\n这条新闻属于哪个栏目？", chinese=True),
)
