"""A file at a limit is read, and one past it is refused before it is parsed. Lowered limits keep the files small."""

import csv
import gzip
import io
import json
import random

import pyarrow
import pyarrow.parquet
import pytest

from airflow_compass import CompassError, limits
from airflow_compass.datasets.files import sizes
from airflow_compass.datasets.files.readers import read_rows
from airflow_compass.opencompass.json_files import read_json_object
from airflow_compass.store import Location
from tests.datasets.test_file_formats import workbook

AWKWARD_TEXTS = ["a", "", '"', '""', "x,y", "two\nlines", '5" disk', "\\", '\\"', "[{", "}],", "图🙂", ',"', " "]


def awkward_rows(draw):
    return [
        {column: "q" + "".join(draw.choices(AWKWARD_TEXTS, k=draw.randrange(4))) for column in ("question", "answer")}
        for _ in range(draw.randint(12, 30))
    ]


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, **dialect).writerows([list(rows[0]), *(row.values() for row in rows)])
    return text.getvalue()


TEXT_FORMATS = {
    "minimal.csv": as_csv,
    "quoted.csv": lambda rows: as_csv(rows, quoting=csv.QUOTE_ALL).removesuffix("\r\n"),
    "tabs.tsv": lambda rows: as_csv(rows, delimiter="\t"),
    "stray_quotes.csv": lambda rows: "question,answer\r" + 'a 5" disk,1\r' * len(rows),
    "lines.jsonl": lambda rows: "\n\n".join(map(json.dumps, rows)),
    "list.json": lambda rows: json.dumps(rows, ensure_ascii=False),
    "wrapped.json": lambda rows: json.dumps({"version": 2, "data": rows}, indent=2),
    "by_id.json": lambda rows: json.dumps({f"id{number}": row for number, row in enumerate(rows)}),
    "columns.json": lambda rows: json.dumps({column: [row[column] for row in rows] for column in rows[0]}),
}


@pytest.fixture
def refusal(monkeypatch):
    """Return the error for a file, which must come before any parser has made a row of it."""

    def parse(*_, **__):
        pytest.fail("The file was parsed.")

    def refuse(file):
        with monkeypatch.context() as patch:
            for parser in ("readers.parse_json", "csv_files.split_cells", "parquet_files._read_cells"):
                patch.setattr(f"airflow_compass.datasets.files.{parser}", parse)
            with pytest.raises(CompassError) as caught:
                read_rows(str(file))
        assert file.name in str(caught.value)
        return str(caught.value)

    return refuse


@pytest.mark.parametrize("name", TEXT_FORMATS)
def test_rows_are_counted_exactly_wherever_a_piece_ends(project, monkeypatch, refusal, name):
    draw = random.Random(name)
    for _ in range(15):
        rows = awkward_rows(draw)
        file = project.write(name, TEXT_FORMATS[name](rows).encode(draw.choice(["utf-8", "utf-16"])))
        monkeypatch.setattr(sizes, "PIECE_CHARACTERS", draw.randint(1, 20))
        monkeypatch.setattr(limits, "MAX_ROWS", len(rows))
        assert len(read_rows(str(file))) == len(rows)
        monkeypatch.setattr(limits, "MAX_ROWS", len(rows) - 1)
        assert f"more than {len(rows) - 1} rows. Split it" in refusal(file)


@pytest.mark.parametrize(
    ("name", "template", "filler"),
    [
        ("plain.csv", "question,answer\na,1\n%s,2\n", "x"),
        ("quoted.csv", 'question,answer\na,1\n"%s",2\n', ",\n"),
        ("lines.jsonl", '{"question": "a"}\n\n{"question": "%s"}\n', '\\"'),
    ],
)
def test_a_cell_is_measured_exactly(project, monkeypatch, refusal, name, template, filler):
    repeats = 1000 // len(filler.replace("\\", ""))
    file = project.write(name, template % (filler * repeats))
    monkeypatch.setattr(sizes, "PIECE_CHARACTERS", 64)
    monkeypatch.setattr(limits, "MAX_CELL_CHARACTERS", 1000)
    assert len(read_rows(str(file))) == 2
    monkeypatch.setattr(limits, "MAX_CELL_CHARACTERS", 999)
    assert "line 3: a cell holds over 999 characters" in refusal(file)


def test_values_and_columns_are_counted(project, monkeypatch, refusal):
    monkeypatch.setattr(limits, "MAX_VALUES", 50_000)
    assert "16,384 columns" in refusal(project.write("wide.csv", "abc," * 20_000))
    assert "50,000 values" in refusal(project.write("cells.csv", ",,,,,,,,,\n" * 5001))
    assert "50,000 values" in refusal(project.write("nested.jsonl", json.dumps({"question": [[[]] * 50_000]})))


def test_a_broken_line_in_a_measured_file_is_named(project, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ROWS", 10)
    file = project.write("cut.jsonl", '{"question": "a"}\n{"question": "b\n' + '{"question": "{}{}{}{}{}{}"}\n' * 5)
    with pytest.raises(CompassError, match="line 2: not valid JSON"):
        read_rows(str(file))


def repeated(text, count):
    return pyarrow.DictionaryArray.from_arrays(pyarrow.array([0] * count, "int32"), [text])


def write_parquet(file, column, **options):
    table = pyarrow.table({"answer": pyarrow.nulls(len(column)), "question": column})
    pyarrow.parquet.write_table(table, file, compression="zstd", store_schema=False, **options)
    return file


def test_a_tiny_parquet_file_that_unpacks_to_five_gigabytes_is_refused(project, refusal):
    file = write_parquet(project.folder / "tiny.parquet", repeated("x" * 5_000_000, 1000))
    assert file.stat().st_size < 1000
    assert "unpacked, holds more than 4 GiB" in refusal(file)


TEXTS = pyarrow.array(["x" * 10_000] * 100)
PARQUET_COLUMNS = {
    "dictionary": (TEXTS, {"row_group_size": 30}),
    "plain": (TEXTS, {"use_dictionary": False}),
    "delta": (TEXTS, {"use_dictionary": False, "column_encoding": {"question": "DELTA_BYTE_ARRAY"}}),
    "fixed": (TEXTS.cast(pyarrow.binary(10_000)), {}),
    "list": (pyarrow.ListArray.from_arrays([0, 100], TEXTS), {}),
    "struct": (pyarrow.array([{"id": 1, "turns": [{"role": "u", "text": "x" * 10_000}]}] * 100), {}),
    "map": (pyarrow.array([[("k", "x" * 10_000)]] * 100, pyarrow.map_(pyarrow.string(), pyarrow.string())), {}),
}


@pytest.mark.parametrize("kind", PARQUET_COLUMNS)
def test_parquet_is_measured_as_it_unpacks(project, monkeypatch, refusal, kind):
    column, options = PARQUET_COLUMNS[kind]
    file = write_parquet(project.folder / "q.parquet", column, **options)
    monkeypatch.setattr(limits, "MAX_CELL_CHARACTERS", 20_000)
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 1_100_000)
    assert len(read_rows(str(file))) == len(column)
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 990_000)
    assert "unpacked, holds more than" in refusal(file)


def test_parquets_values_and_cells_are_limited(project, monkeypatch, refusal):
    monkeypatch.setattr(limits, "MAX_CELL_CHARACTERS", 1000)
    file = write_parquet(project.folder / "q.parquet", pyarrow.array(["x" * 1001, "a", "b"]))
    assert "column 'question': a cell holds over 1,000" in refusal(file)
    monkeypatch.setattr(limits, "MAX_VALUES", 5)
    assert "more than 5 values" in refusal(file)


def test_a_workbook_counts_the_cells_that_its_file_leaves_out(project, monkeypatch, refusal):
    def fill_last_column(sheet):
        for row in range(1, 11):
            sheet.cell(row, 16_384, "x")

    monkeypatch.setattr(limits, "MAX_VALUES", 100_000)
    monkeypatch.setattr(limits, "MAX_ROWS", 1000)
    monkeypatch.setattr(limits, "MAX_FILE_BYTES", 100_000)
    table = [["question", "answer"], ["a", "b"]]
    assert "100,000 values" in refusal(project.write("wide.xlsx", workbook(quiz=table, edit=fill_last_column)))
    far_down = workbook(quiz=table, edit=lambda sheet: sheet.cell(1002, 1, "x"))
    assert "1,000 rows" in refusal(project.write("long.xlsx", far_down))
    assert "repeated texts" in refusal(project.write("same.xlsx", workbook(quiz=table + [["x" * 30_000, "b"]] * 4)))


@pytest.mark.parametrize(
    ("limit", "at_limit", "message"),
    [
        ("MAX_ROWS", 100, "more than 99 rows"),
        ("MAX_FILE_BYTES", 200_000, "unpacked, holds more than"),
        ("MAX_CELL_CHARACTERS", 1999, "line 1: it holds more than"),
    ],
)
def test_recorded_replies_are_limited(project, monkeypatch, limit, at_limit, message):
    lines = [json.dumps({"dataset": "sums", "index": index, "response": "4"}).ljust(1999) for index in range(100)]
    file = project.write("replies.jsonl.gz", gzip.compress("\n".join([*lines, ""]).encode()))
    spec = {"models": [{"name": "old", "backend": "recorded", "model": file.name}], "datasets": [project.sums(3)]}
    monkeypatch.setattr(limits, limit, at_limit)
    assert project.run("--dry-run", **spec).status == 0
    monkeypatch.setattr(limits, limit, at_limit - 1)
    result = project.run("--dry-run", **spec)
    assert (result.status, file.name in result.err, message in result.err) == (2, True, True)


def test_opencompass_files_are_limited(project, monkeypatch):
    file = Location.of(project.write("sums.json", json.dumps({number: {"prediction": "4"} for number in range(20)})))
    monkeypatch.setattr(limits, "MAX_ROWS", 20)
    assert len(read_json_object(file)) == 20
    monkeypatch.setattr(limits, "MAX_ROWS", 19)
    with pytest.raises(CompassError, match=r"sums\.json has more than 19 rows"):
        read_json_object(file)


def test_a_file_within_the_limits_that_does_not_fit_into_memory_is_named(project, monkeypatch):
    monkeypatch.setattr("airflow_compass.datasets.files.readers.parse_json", lambda *_: bytearray(2**60))
    with pytest.raises(CompassError, match=r"q\.jsonl does not fit into the memory"):
        read_rows(str(project.write("q.jsonl", "{}")))
