"""The manual's pages, and the code blocks in them."""

import re
from dataclasses import dataclass
from textwrap import dedent

from scripts.local_airflow import ROOT

DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]

_HEADING_OR_BLOCK = re.compile(
    r"^#+ (?P<heading>[^\n]+)$|^ *```(?P<language>\w*)(?: title=\"(?P<title>[^\"]+)\")?\n(?P<text>.*?)^ *```$",
    re.MULTILINE | re.DOTALL,
)


@dataclass(frozen=True)
class CodeBlock:
    heading: str
    """The nearest heading above the block."""
    language: str
    title: str | None
    """The path of the file, if the block shows a whole one."""
    text: str


def code_blocks(page):
    blocks = []
    heading = ""
    for match in _HEADING_OR_BLOCK.finditer(page.read_text(encoding="utf-8")):
        if match["heading"]:
            heading = match["heading"]
        else:
            blocks.append(CodeBlock(heading, match["language"], match["title"], dedent(match["text"])))
    return blocks


def write_file(block, folder):
    """Save a titled block under its title, as a reader would."""
    path = folder / block.title
    assert path.resolve().is_relative_to(folder.resolve()), f"The title {block.title} must be a relative path."
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(block.text, encoding="utf-8")
    return path
