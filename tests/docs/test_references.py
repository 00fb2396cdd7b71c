"""What the strict build cannot see: references from outside docs/, and gaps in the API reference."""

import importlib
import re

import pytest
from markdown.extensions.toc import slugify

from scripts.local_airflow import ROOT
from tests.docs.pages import DOCS

PUBLIC_MODULES = ["airflow_compass", *(f"airflow_compass.{name}" for name in ("operators", "hooks", "notifications"))]


def broken_references(references):
    broken = []
    for reference in references:
        name, _, anchor = reference.partition("#")
        path = ROOT / name
        if not path.exists() or (anchor and anchor not in anchors_of(path)):
            broken.append(reference)
    return broken


def anchors_of(page):
    return [slugify(heading, "-") for heading in re.findall(r"^#+ (.+)$", page.read_text(), re.MULTILINE)]


def test_the_readmes_links_work():
    links = re.findall(r"\]\((?!https?:)([^)]+)\)", (ROOT / "README.md").read_text())
    assert "docs/tutorial.md" in links
    assert broken_references(links) == []


def test_the_pages_that_code_and_messages_name_exist():
    sources = [path for folder in ("airflow_compass", "dags", "scripts") for path in (ROOT / folder).rglob("*.py")]
    code = "\n".join(path.read_text() for path in sources)
    references = re.findall(r"(?<![\w/])docs/[\w/-]+\.md(?:#[\w-]+)?", code)
    assert references
    assert broken_references(references) == []


@pytest.mark.parametrize("module", PUBLIC_MODULES)
def test_each_public_name_is_in_the_api_reference(module):
    reference = "\n".join(page.read_text() for page in DOCS.glob("api/*.md"))
    documented = re.findall(r"^::: \S+\.(\w+)$", reference, re.MULTILINE)
    public = set(importlib.import_module(module).__all__) - {"__version__"}
    assert sorted(public - set(documented)) == []
