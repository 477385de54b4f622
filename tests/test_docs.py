"""The README and the manual: their generated blocks are current, and what links to them exists."""

import importlib
import re
from pathlib import Path

import pytest
from support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
CITING = ["freshper", "workflow", "envs", "examples", "benchmarks", "slurm", ".ci"]


def prose(page):
    """Return a page without its blocks of code."""
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def anchors(page):
    """Return the anchors that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def leads_somewhere(link, source, folder):
    """Return whether a link in `source` names a file, seen from `folder`, and a heading that the file has."""
    path, _, anchor = link.partition("#")
    target = folder / path if path else source
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.fixture
def generate(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "docs")
    return importlib.import_module("generate")


def test_generated_blocks_are_current_and_each_stands_once(generate):
    names = []
    for page in PAGES:
        text = page.read_text()
        assert generate.refilled(text) == text, f"{page.name} is out of date. Run python docs/generate.py."
        names += re.findall(r"<!-- generated: (.+?) -->", text)
    assert sorted(names) == sorted(generate.BLOCKS)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_and_anchor_exists(page):
    without_code = re.sub(r"`[^`]*`", "", prose(page))
    links = [link for link in re.findall(r"\]\(([^)\s]+)\)", without_code) if "://" not in link]
    assert [link for link in links if not leads_somewhere(link, page, page.parent)] == []


def test_every_page_that_other_files_cite_exists():
    files = [file for folder in CITING for file in (ROOT / folder).rglob("*") if file.suffix != ".pyc"]
    files += [ROOT / name for name in ("Snakefile", "Makefile", "environment.yml", "pyproject.toml")]
    cited = []
    for file in filter(Path.is_file, files):
        text = file.read_text(errors="replace")
        cited += [(file, link) for link in re.findall(r"\bdocs/[\w-]+\.md(?:#[\w-]+)?", text)]
    assert cited
    assert [(file, link) for file, link in cited if not leads_somewhere(link, file, ROOT)] == []
