"""The manual's links, commands and paths lead somewhere."""

import re
import shlex
from pathlib import Path

import click
import pytest

from fsar.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@every_page
def test_links_and_source_paths_exist(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.is_file()
        assert not anchor or anchor in anchors(target)
    paths = re.findall(r"\b(?:pipeline|train|tests|sweeps|benchmarks)/[\w/.-]*\w", page.read_text())
    assert [path for path in paths if "." in path and not (ROOT / path).exists()] == []


def test_the_commands_shown_take_their_flags():
    lines = [line for page in PAGES for line in re.findall(r"^fsar [a-z]+ .*--.*", page.read_text(), re.M)]
    assert lines
    for line in lines:
        _, name, *arguments = shlex.split(line, comments=True)
        command = main.get_command(click.Context(main), name)
        flags = {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}
        assert {word for word in arguments if word.startswith("--")} <= flags, line


def test_the_readme_lists_every_page():
    readme = (ROOT / "README.md").read_text()
    assert [page.name for page in PAGES[2:] if f"(docs/{page.name})" not in readme] == []
