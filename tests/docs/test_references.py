"""What the manual names exists: pages, headings, commands, options and settings."""

import re
import shlex

import click
import pytest

from manyarms.cli import main
from tests.docs.blocks import PAGES, ROOT, blocks_of, name_of, prose_of

pages = pytest.mark.parametrize("page", PAGES, ids=name_of)
SETTING = re.compile(r"\bMANYARMS_[A-Z_]*[A-Z]\b")


def anchors_of(page):
    headings = re.findall(r"^#+ (.*)$", prose_of(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings}


@pages
def test_every_link_leads_somewhere(page):
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)\)", prose_of(page)):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in anchors_of(target), link


@pages
def test_every_command_and_option_exists(page):
    shell = "\n".join(b.text for b in blocks_of(page) if b.language in ("sh", "console"))
    lines = re.findall(r"(?<![\w/-])manyarms ([^\n)]*)", shell.replace("\\\n", " "))
    for line in lines + re.findall(r"`manyarms ([a-z][^`]*)`", prose_of(page)):
        command, words = main, shlex.split(line, comments=True)
        while isinstance(command, click.Group) and words and words[0][0] != "-":
            command = command.get_command(click.Context(command), words.pop(0))
            assert command, line
        known = {name for one in command.params for name in (*one.opts, *one.secondary_opts)}
        assert {w.split("=")[0] for w in words if w.startswith("--")} <= known | {"--help"}, line


def test_the_settings_page_lists_exactly_the_settings():
    folders = ("platform", "experiments", "allocation")
    source = "".join(f.read_text() for name in folders for f in (ROOT / name).rglob("*.py"))
    read = set(re.findall(f'"({SETTING.pattern})"', source))
    read.remove("MANYARMS_KEY")  # The generated snippets' own, in the caller's application.
    assert set(SETTING.findall((ROOT / "docs/settings.md").read_text())) == read
