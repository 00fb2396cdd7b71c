"""MkDocs hooks that keep links to the repository's other files working in the built manual.

Pages link to example DAGs, the chart and the changelog by relative path, which works where the repository is browsed.
Each such file becomes a page of the manual, and the link is pointed at that page. A link to a missing file is left as
it is, so that the strict build reports it.
"""

import os
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page
from pygments.formatters import HtmlFormatter

ROOT = Path(__file__).resolve().parent.parent
DOCS = ROOT / "docs"
CHANGELOG = ROOT / "CHANGELOG.md"
UPWARD_LINK = re.compile(r"(?<=\]\()\.\./[^)#\s]+")


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the changelog, the colours for code, and a page for each file outside docs/ that a page links to."""
    linked_files = set()
    for page in files.documentation_pages():
        for link in UPWARD_LINK.findall(page.content_string):
            linked_files.add(_file_outside_docs(link, page))

    for path in sorted(linked_files - {None, CHANGELOG}):
        files.append(
            File.generated(config, _page_for(path), content=_listing(path), inclusion=InclusionLevel.NOT_IN_NAV)
        )
    changelog = CHANGELOG.read_text(encoding="utf-8").replace("](docs/", "](")
    files.append(File.generated(config, _page_for(CHANGELOG), content=changelog))
    files.append(File.generated(config, "highlight.css", content=HtmlFormatter().get_style_defs(".highlight")))
    return files


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    """Point the links that leave docs/ at the pages that `on_files` added."""
    if page.file.generated_by:
        return markdown

    def redirect(link: re.Match[str]) -> str:
        path = _file_outside_docs(link[0], page.file)
        if path is None:
            return link[0]
        return os.path.relpath(DOCS / _page_for(path), (DOCS / page.file.src_uri).parent)

    return UPWARD_LINK.sub(redirect, markdown)


def _file_outside_docs(link: str, page: File) -> Path | None:
    path = ((DOCS / page.src_uri).parent / link).resolve()
    if path.is_file() and path.is_relative_to(ROOT) and not path.is_relative_to(DOCS):
        return path
    return None


def _page_for(path: Path) -> str:
    return "changelog.md" if path == CHANGELOG else f"source/{path.relative_to(ROOT)}.md"


def _listing(path: Path) -> str:
    language = path.suffix.removeprefix(".")
    return f"# `{path.relative_to(ROOT)}`\n\n`````{language}\n{path.read_text(encoding='utf-8')}\n`````\n"
