"""A file is UTF-8, what its byte-order mark names, or what the spec's `encoding` names. Nothing is guessed."""

import codecs
import json

import pytest

from airflow_compass import CompassError
from airflow_compass.spec import load_spec

LEGACY_TEXTS = [
    ("čaj", "cp1250"),
    ("Příliš žluťoučký kůň", "cp1250"),
    ("Što je kuća?", "cp1250"),
    ("Który główny powód?", "cp1250"),
    ("ačiū", "cp1257"),
    ("Hangi şık doğru?", "cp1254"),
    ("Сколько будет", "cp1251"),
    ("Wie groß ist die Fläche – in m²?", "cp1252"),
    ("It’s “café” at 20 °C for 5 €", "cp1252"),
    ("¿Cuántos años tiene?", "cp1252"),
    ("下列哪个是中国的首都？", "gb18030"),
    ("한국의 수도는 어디입니까", "cp949"),
    ("日本の首都はどこですか", "cp932"),
    ("下列哪個是首都？", "big5"),
    ("Où est le café?", "mac_roman"),
    ("Die Größe der Tür", "cp850"),
]
MARKS = {
    "utf-8": codecs.BOM_UTF8,
    "utf-16-le": codecs.BOM_UTF16_LE,
    "utf-16-be": codecs.BOM_UTF16_BE,
    "utf-32-le": codecs.BOM_UTF32_LE,
    "utf-32-be": codecs.BOM_UTF32_BE,
}
SPEC = "models: [{name: m, backend: openai, model: m}]\ndatasets:\n- name: d\n  instruction: čaj\n"


@pytest.mark.parametrize(("text", "encoding"), LEGACY_TEXTS)
@pytest.mark.parametrize("name", ["quiz.csv", "quiz.jsonl"])
def test_a_legacy_encoding_must_be_named(load, name, text, encoding):
    contents = {
        "quiz.csv": f"question,answer\nq,{text}\n",
        "quiz.jsonl": "\n" + json.dumps({"question": "q", "answer": text}, ensure_ascii=False),
    }
    content = contents[name].encode(encoding)
    with pytest.raises(CompassError, match=f"{name}, line 2: this is not utf-8 text.*encoding: "):
        load(content, name)
    assert load(content, name, encoding=encoding).samples[0].reference == text


@pytest.mark.parametrize("encoding", MARKS)
@pytest.mark.parametrize("keys", [{}, {"encoding": "cp1252"}])
def test_a_byte_order_mark_decides_the_encoding(load, encoding, keys):
    content = MARKS[encoding] + "question,answer\nq,čaj\n".encode(encoding)
    assert load(content, **keys).samples[0].reference == "čaj"


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_without_a_mark_must_be_named(load, encoding):
    content = "question,answer\nq,tea\n".encode(encoding)
    with pytest.raises(CompassError, match=r"line 1: this is not utf-8 text.*encoding: "):
        load(content)
    assert load(content, encoding=encoding).samples[0].reference == "tea"


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("mark", [b"", codecs.BOM_UTF8])
def test_the_message_names_a_line_far_into_the_file(load, line_end, mark):
    lines = ["question,answer", *["a question,an answer"] * 20_000, "č,tea"]
    with pytest.raises(CompassError, match="line 20002: this is not utf-8"):
        load(mark + line_end.join(lines).encode("cp1250"))


@pytest.mark.parametrize(
    ("encoding", "message"),
    [("ascii", "line 2: this is not ascii text"), ("czech", "'czech' is no encoding"), ("hex", "'hex' is no encoding")],
)
def test_a_named_encoding_that_does_not_fit_is_refused(load, encoding, message):
    with pytest.raises(CompassError, match=message):
        load("question,answer\nq,čaj\n".encode("cp1250"), encoding=encoding)


def test_a_spec_is_utf_8_or_has_a_mark(project):
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        assert load_spec(project.write("spec.yaml", SPEC.encode(encoding))).datasets[0].instruction == "čaj"
    with pytest.raises(CompassError, match=r"spec\.yaml, line 4: this is not utf-8 text\. Save the file as UTF-8"):
        load_spec(project.write("spec.yaml", SPEC.encode("cp1250")))
