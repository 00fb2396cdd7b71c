"""Keeps the names in a summary table plain text. They may come from a user's data, and ordinary ones stay the same."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from urllib.parse import quote

_CONTROL_CHARACTER = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029]")
# Spreadsheets in many countries start a cell at each semicolon. A quotation mark there would open a quoted cell.
_FORMULA_START = re.compile(r'(?:^|(?<=;))(?=\s*["=+\-@＝＋－＠])')
# A blank, or a summarizer's heading such as "---- Exam ----". No formula ends on an operator.
_RULE = re.compile(r"-|[-=]{2}[\w /=-]*[-=]")
_MARKUP = re.compile(r"[<>|`*\\]|&(?=#?\w+;)|\](?=[(\[])")
_ENTITIES = {"<": "&lt;", ">": "&gt;", "&": "&amp;"}
_NAME_COLUMNS = (0, 2)


def on_one_line(name: str) -> str:
    """Put a space for each line break, tab or other control character."""
    return _CONTROL_CHARACTER.sub(" ", name)


def for_csv(name: str) -> str:
    """Make a cell that needs no quoting, since scripts split OpenCompass's CSV at each comma, and is no formula."""
    cell = on_one_line(name).replace(",", " ")
    return cell if _RULE.fullmatch(cell) else _FORMULA_START.sub("'", cell)


def for_markdown(name: str) -> str:
    """Write as entities what would end the cell, or make HTML, a link or code of it."""
    return _MARKUP.sub(lambda sign: _ENTITIES.get(sign[0], f"&#{ord(sign[0])};"), on_one_line(name))


def safe_names(names: Iterable[str], make_safe: Callable[[str], str]) -> dict[str, str]:
    """Return how each name is written. One that would look like another is percent-encoded, as in a URL."""
    written = {name: make_safe(name) for name in names}
    looks = {name: " ".join(text.split()) for name, text in written.items()}
    counts = Counter(looks.values())
    for name, look in looks.items():
        if counts[look] > 1 and look != name:
            encoded = make_safe(quote(name, safe=""))
            while encoded in counts:
                encoded += "'"
            written[name] = encoded
            counts[encoded] = 1
    return written


def with_safe_names(table: Sequence[Sequence[str]], make_safe: Callable[[str], str]) -> list[list[str]]:
    """Return the table with its models, datasets and metrics made safe. The scores stay as they are."""
    header, *rows = table
    models = safe_names(header, make_safe)
    columns = {column: safe_names((row[column] for row in rows), make_safe) for column in _NAME_COLUMNS}
    safe_rows = [[columns[at][cell] if at in columns else cell for at, cell in enumerate(row)] for row in rows]
    return [[models[name] for name in header], *safe_rows]
