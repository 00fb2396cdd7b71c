"""Workbooks, Parquet, JSON tables and limits."""

import datetime
import gzip
import io
import json
import re
import time
import tracemalloc
import zipfile
from decimal import Decimal

import fsspec
import openpyxl
import pandas
import pyarrow
import pyarrow.parquet
import pytest
from openpyxl.cell.rich_text import CellRichText, TextBlock
from openpyxl.cell.text import InlineFont
from openpyxl.drawing.image import Image

from airflow_compass import CompassError
from airflow_compass.datasets import load_dataset
from airflow_compass.datasets.files.readers import read_rows
from airflow_compass.records import Access
from airflow_compass.runners.inputs import store_inputs
from airflow_compass.runners.jobs import Job, perform
from airflow_compass.spec import DatasetSpec, load_spec
from airflow_compass.store import WorkDir
from tests.support.project import png

HEADER = ["question", "A", "B", "answer"]
TABLE = [HEADER, ["两行\n的问题, 是吗?", "None", "007", "B"], ["Plain", "NA", "1.10", "A"]]
FRAME = pandas.DataFrame(TABLE[1:], columns=HEADER)
QUIZ_CSV = FRAME.to_csv(index=False)


def workbook(*, edit=lambda sheet: None, **sheets):
    """Return an xlsx file with a sheet for each keyword. `edit` may change the last sheet."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    edit(sheet)
    file = io.BytesIO()
    book.save(file)
    return file.getvalue()


def replace_in_xml(content, pattern, replacement):
    """Edit a workbook's XML, to get what other programs than openpyxl write."""
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as old, zipfile.ZipFile(file, "w") as new:
        parts = {name: old.read(name).decode() for name in old.namelist()}
        assert any(re.search(pattern, text) for text in parts.values())
        for name, text in parts.items():
            new.writestr(name, re.sub(pattern, replacement, text))
    return file.getvalue()


def workbook_with_answer(value, number_format):
    def edit(sheet):
        sheet["B2"].number_format = number_format

    return workbook(quiz=[["question", "answer"], ["q", value]], edit=edit)


def hide(sheet):
    sheet.sheet_state = "hidden"


def parquet(**columns):
    file = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table(columns), file)
    return file.getvalue()


QUIZ_IN_OTHER_FORMATS = {
    "plain.xlsx": lambda: workbook(quiz=TABLE),
    "misnamed.csv": lambda: workbook(quiz=TABLE),
    "title.xlsx": lambda: workbook(quiz=[[None, "My quiz"], [], *([None, *row] for row in TABLE), [None, " "]]),
    "notes_first.xlsx": lambda: workbook(notes=[["Made in May"]], empty=[], quiz=TABLE),
    "hidden.xlsx": lambda: workbook(quiz=TABLE, old=TABLE[:2], edit=hide),
    "wrong_size.xlsx": lambda: replace_in_xml(workbook(quiz=TABLE), 'dimension ref="A1:D3"', 'dimension ref="A1:D2"'),
    "windows_break.xlsx": lambda: replace_in_xml(workbook(quiz=TABLE), "(?<!>)\n", "_x000D_\n"),
    "pandas.parquet": FRAME.to_parquet,
    "categories.parquet": FRAME.astype("category").to_parquet,
    "lists.parquet": lambda: parquet(
        question=list(FRAME.question), choices=[["None", "007"], ["NA", "1.10"]], answer=[1, 0]
    ),
    "columns.json": FRAME.to_json,
    "index.json": lambda: FRAME.to_json(orient="index"),
    "split.json": lambda: FRAME.to_json(orient="split"),
    "table.json": lambda: FRAME.to_json(orient="table"),
    "lists.json": lambda: json.dumps(FRAME.to_dict("list")),
    "wrapped.json.gz": lambda: gzip.compress(json.dumps({"data": FRAME.to_dict("records")}).encode()),
    "utf16.csv": lambda: QUIZ_CSV.encode("utf-16"),
    "wide_header.csv": lambda: QUIZ_CSV.replace("question,A,B", "question\u200b,Ａ,Ｂ"),
}


@pytest.mark.parametrize("name", QUIZ_IN_OTHER_FORMATS)
def test_another_format_gives_the_same_samples(load, name):
    assert load(QUIZ_IN_OTHER_FORMATS[name](), name).samples == load(QUIZ_CSV).samples


@pytest.mark.parametrize("name", ["plain.xlsx", "pandas.parquet", "utf16.csv", "wrapped.json.gz"])
def test_a_file_at_a_url_gives_the_same_samples(load, name):
    url = f"memory://quizzes/{name}"
    with fsspec.open(url, "wb") as file:
        file.write(QUIZ_IN_OTHER_FORMATS[name]())
    assert load_dataset(DatasetSpec(name="quiz", path=url), 0).samples == load(QUIZ_CSV).samples


@pytest.mark.parametrize(
    ("value", "number_format", "text"),
    [
        (42, "General", "42"),
        (0.1 + 0.2, "General", "0.3"),
        (1e-7, "General", "0.0000001"),
        (1200.0, "@", "1200"),
        (7, "000", "007"),
        (1.1, "0.00", "1.10"),
        (-1234.5, "#,##0.00_);[Red](#,##0.00)", "-1,234.50"),
        (0.07, "0%", "7%"),
        (0.125, "0.0%", "12.5%"),
        (5, '"$"#,##0', "$5"),
        (5, "#,##0.00\\ [$€-407]", "5.00 €"),
        (1234, '_(* #,##0_);_(* \\(#,##0\\);_(* "-"_);_(@_)', "1,234"),
        (2.5, '0.0 "kg"', "2.5 kg"),
        (1.5, "# ?/?", "1 1/2"),
        (123456, "0.00E+00", "123456"),
        (True, "General", "TRUE"),
        (datetime.date(2024, 1, 2), "mm-dd-yy", "2024-01-02"),
        (datetime.time(3, 4), "h:mm", "3:04"),
    ],
)
def test_a_cell_is_the_text_that_it_shows(load, value, number_format, text):
    assert load(workbook_with_answer(value, number_format), "q.xlsx", scorer="exact").samples[0].reference == text


@pytest.mark.parametrize(
    ("value", "number_format", "message"),
    [
        (datetime.date(2026, 1, 2), "d-mmm", "as after typing 1/2"),
        (3.14159, "0.00", "holds 3.14159, but shows 3.14"),
        (1234567890123456789, "General", "keeps only 15 digits"),
        (5551234, "000-0000", "in the format 000-0000"),
        ("#DIV/0!", "General", "the error #DIV/0!"),
        ("=1+1", "General", "never computed"),
    ],
)
def test_a_doubtful_cell_stops_only_a_dataset_that_uses_it(load, value, number_format, message):
    content = workbook_with_answer(value, number_format)
    with pytest.raises(CompassError, match=rf"q\.xlsx, row 2: cell B2 .*{message}"):
        load(content, "q.xlsx", scorer="exact")
    unused = workbook(quiz=[["question", "note", "answer"], ["q", value, "a"]])
    assert load(unused, "q.xlsx").samples[0].reference == "a"


@pytest.mark.parametrize(
    ("position", "text", "shown"),
    [("superscript", "2", "10²"), ("superscript", "-3", "10⁻³"), ("subscript", "n", "10_(n)"), (None, "2", "102")],
)
def test_raised_and_lowered_text_keeps_its_meaning(load, position, text, shown):
    question = CellRichText("What is 10", TextBlock(InlineFont(b=True, vertAlign=position), text))
    [sample] = load(workbook(quiz=[["question", "answer"], [question, 1]]), "quiz.xlsx", prompt="{question}").samples
    assert sample.question[0]["content"] == f"What is {shown}"


def test_raised_text_keeps_its_meaning_in_the_shared_strings_that_excel_writes(load):
    namespace = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
    raised = '<r><t>10</t></r><r><rPr><vertAlign val="superscript"/></rPr><t>2</t></r>'
    content_type = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
    content = workbook(quiz=[["question", "answer"], ["SHARED", 1]])
    content = replace_in_xml(content, r't="inlineStr"><is><t>SHARED</t></is>', 't="s"><v>0</v>')
    override = f'<Override PartName="/xl/strings.xml" ContentType="{content_type}"/>'
    content = replace_in_xml(content, "</Types>", f"{override}</Types>")
    file = io.BytesIO(content)
    with zipfile.ZipFile(file, "a") as archive:
        archive.writestr("xl/strings.xml", f'<sst xmlns="{namespace}"><si>{raised}</si></sst>')
    assert load(file.getvalue(), "quiz.xlsx", prompt="{question}").samples[0].question[0]["content"] == "10²"


def test_a_question_is_not_asked_without_the_picture_on_its_row(load):
    def with_a_picture(cell):
        rows = [["question", "answer"], ["One?", 1], ["What is shown?", 2]]
        return workbook(quiz=rows, edit=lambda sheet: sheet.add_image(Image(io.BytesIO(png("red"))), cell))

    with pytest.raises(CompassError, match="row 3: a picture lies on this row"):
        load(with_a_picture("C3"), "quiz.xlsx")
    assert len(load(with_a_picture("D1"), "quiz.xlsx").samples) == 2


def test_a_formula_gives_its_result(load):
    content = replace_in_xml(workbook_with_answer("=1+1", "General"), r"</f><v ?/>|</f><v></v>", "</f><v>2</v>")
    assert load(content, "q.xlsx").samples[0].reference == "2"


def test_a_merged_cell_belongs_to_each_of_its_rows(load):
    rows = [["passage", "question", "answer"], ["Text", "one", "a"], [None, "two", "b"], [None, "three", "c"]]
    samples = load(workbook(quiz=rows, edit=lambda sheet: sheet.merge_cells("A2:A3")), "q.xlsx").samples
    assert [sample.question[0]["content"].startswith("Text\n") for sample in samples] == [True, True, False]


def test_two_sheets_of_questions_need_a_choice(load):
    content = workbook(dev=TABLE[:2], test=TABLE)
    with pytest.raises(CompassError, match=r"'dev', 'test' could each be the dataset.*sheet: dev"):
        load(content, "q.xlsx")
    with pytest.raises(CompassError, match="Did you mean 'test'"):
        load(content, "q.xlsx", sheet="Test")
    assert load(content, "q.xlsx", sheet="test").samples == load(QUIZ_CSV).samples


def test_parquet_values_become_json_values(project):
    content = parquet(
        single=pyarrow.array([[0.1]], pyarrow.list_(pyarrow.float32())),
        missing=[float("nan")],
        money=[Decimal("1.10")],
        day=[pandas.Timestamp("2024-01-02")],
        image=[{"bytes": b"\x89PNG", "path": None}],
        pairs=pyarrow.array([[("A", "x")]], pyarrow.map_(pyarrow.string(), pyarrow.string())),
        large=[2**62 + 1],
    )
    assert read_rows(str(project.write("q.parquet", content)))[0].values == {
        "single": [0.1],
        "missing": None,
        "money": "1.10",
        "day": "2024-01-02",
        "image": {"bytes": "iVBORw==", "path": None},
        "pairs": {"A": "x"},
        "large": 2**62 + 1,
    }


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("q.csv", "question,answer\nq,1\nr,2\nTotal,3\n", "line 4: this looks like a row of totals"),
        ("q.csv", "question;answer\nq;1.234,5\nr;0,5\n", "line 2: the answer '1.234,5' looks like a number"),
        ("q.csv", "question;answer\nq;2\nr;1,250\n", "line 3: the answer '1,250' can be read in two ways"),
        ("q.tsv", 'question\tanswer\n"open\t1\nnext\t2\n', "line 2: a quoted cell is not closed"),
        ("q.json", '{"dev": [{}, {}], "test": [{}, {}]}', "'dev' and 'test' both hold rows"),
        ("q.json", '{"question": ["q", "r"], "answer": ["a"]}', "do not make a table"),
        ("q.xlsx", b"\xd0\xcf\x11\xe0 and so on", "old .xls workbook, or has a password"),
        ("q.xlsx", b"PK\x03\x04 cut short", "cannot be read as a workbook"),
        ("q.xlsx", QUIZ_CSV, "is not what its ending says"),
        ("q.parquet", b"PAR1 cut short", "cannot be read as Parquet"),
        ("q.parquet", "version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("q.csv.gz", "not packed", "Cannot read"),
    ],
)
def test_a_flawed_file_is_refused_with_its_name(load, name, content, message):
    with pytest.raises(CompassError, match=f"(?=.*{re.escape(name)}).*{re.escape(message)}"):
        load(content, name)


def test_options_named_like_columns_are_not_taken_for_the_header(load):
    assert len(load("question,A,B,C,answer\nq,input,output,label,A\nr,x,y,z,B\n").samples) == 2


def test_tsv_without_quoting_keeps_its_quotation_marks(load):
    [sample] = load('question\tanswer\n"To be" is whose line?\tHamlet\n', "q.tsv", prompt="{question}").samples
    assert sample.question[0]["content"] == '"To be" is whose line?'


def test_cells_of_megabytes_take_little_more_memory_than_the_file_and_its_rows(project):
    file = project.write("q.tsv", "question\timage\n" + f"图🙂\t{'A' * 2**22}\n" * 16)
    tracemalloc.start()
    try:
        rows = read_rows(str(file))
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert [len(row["image"]) for row in rows] == [2**22] * 16
    assert peak < 3 * file.stat().st_size


def test_a_file_past_a_limit_is_refused_quickly(project, monkeypatch):
    with project.write("huge.csv", "").open("wb") as file:
        file.truncate(2**32 + 1)
    project.write("long.parquet", parquet(question=pyarrow.nulls(10_000_001)))
    project.write("packed.csv.gz", gzip.compress(b"0" * 2**21))
    project.write("packed.xlsx", workbook(quiz=[["question", "x" * 30_000]]))
    monkeypatch.setattr("airflow_compass.limits.MAX_WORKBOOK_BYTES", 2**15)
    start = time.process_time()
    for name, message in (("huge.csv", "more than 4 GiB"), ("long.parquet", "10,000,000 rows"), ("packed.xlsx", "MiB")):
        with pytest.raises(CompassError, match=message):
            read_rows(str(project.folder / name))
    monkeypatch.setattr("airflow_compass.limits.MAX_FILE_BYTES", 2**20)
    with pytest.raises(CompassError, match="Split it"):
        read_rows(str(project.folder / "packed.csv.gz"))
    assert time.process_time() - start < 2


class TestMetaFile:
    @pytest.fixture
    def spec(self, project):
        project.write("quiz.csv", "text,gold\none,a\ntwo,b\nthree,c\n")
        meta = {"abbr": "other", "output_column": "gold", "human_prompt": "Say: {text}", "test_range": "[:2]"}
        project.write("quiz.csv.meta.json", json.dumps(meta))
        model = project.recorded(["a", "x", "c"])
        return lambda **keys: {"models": [model], "datasets": [{"name": "quiz", "path": "quiz.csv", **keys}]}

    def test_it_fills_in_what_the_spec_leaves_out(self, project, spec):
        assert project.run(**spec()).row(dataset="quiz")["score"] == 50
        assert [sample["prompt"][0]["content"] for sample in project.samples()] == ["Say: one", "Say: two"]
        assert project.run(**spec(prompt="{text}?", limit=3)).row(dataset="quiz")["samples"] == 3
        assert project.samples()[0]["prompt"][0]["content"] == "one?"

    def test_it_can_be_ignored(self, project, spec):
        assert project.run(**spec(prompt="{text}", meta=False)).row(dataset="quiz")["samples"] == 3

    def test_it_is_sent_to_a_plan_that_runs_elsewhere(self, project, spec):
        loaded, run = load_spec(project.spec(**spec())), WorkDir(str(project.work_dir)).new_run()
        job = Job(stage="plan", run=str(run.location), spec=loaded, inputs=store_inputs(loaded, run))
        for file in project.folder.glob("quiz.csv*"):
            file.unlink()
        perform(job, lambda model: Access())
        assert run.plan().datasets["quiz"].samples == 2
