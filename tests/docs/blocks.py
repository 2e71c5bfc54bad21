"""The fenced blocks and links of the manual."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
FENCE = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    language: str
    text: str


def name_of(page):
    return str(page.relative_to(ROOT)).removeprefix("docs/")


def blocks_of(page):
    return [Block(*found) for found in FENCE.findall(page.read_text())]


def prose_of(page):
    return FENCE.sub("", page.read_text())
