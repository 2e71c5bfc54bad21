"""Vowpal Wabbit's `cb` text: `action:cost:probability ['tag] |namespace name:value name`."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote, unquote

import numpy as np

from allocation.features.encoding import as_record
from allocation.lab import Log, LogRows
from allocation.lab.replaying import Progress
from experiments.files import FileError, Table
from experiments.files.blocks import decoded, line_blocks
from experiments.files.columns import quoted

# Actions are numbers, so our own files carry each arm's key in the tag.
ARM_TAG = "'arm="
_START = re.compile(r"^\W{0,9}(shared *\||\w+:[-+.\de]+:[.\de-]+( [^|,;\n]*)?\|)", re.MULTILINE)


def looks_like(table: Table) -> bool:
    with table.chunks() as chunks:
        return bool(_START.search(next(chunks, b"")[:10_000].decode(table.encoding, "replace")))


def read(table: Table, progress: Progress) -> Log:
    """Read the text as a log. The reward is minus the cost, and lines with no cost are skipped."""
    log, number, unlabelled = Log(), 0, 0
    with table.chunks() as chunks:
        for block in line_blocks(chunks, table.encoding):
            parsed = []
            for line in decoded(block, number + 1).split("\n")[:-1]:
                number += 1
                try:
                    if row := line.strip() and _parsed(line):
                        parsed.append(row)
                    unlabelled += row is None
                except ValueError as error:
                    raise FileError(f"line {number}: {error}") from None
            if parsed:
                arms, rewards, probabilities, contexts = map(list, zip(*parsed, strict=True))
                columns = log.numbers(arms), np.array(rewards), np.array(probabilities)
                log.add(LogRows(*columns, contexts=contexts))
            progress(table.progress)
    if unlabelled:
        log.notes.append(f"Lines with no cost were left out: {unlabelled:,}.")
    if log.reward < 0:
        log.notes.append("The costs are positive, so each reward, being minus a cost, is negative.")
    return log


def _parsed(line: str) -> tuple[str, float, float, dict[str, float]] | None:
    head, bar, body = line.partition("|")
    words = head.split()
    if not bar:
        raise ValueError("it has no | before its features")
    if words[:1] == ["shared"]:
        raise ValueError("the multi-line format is not read; give one line for each choice")
    labels = [word.split(":") for word in words if ":" in word and not word.startswith("'")]
    if not labels:
        return None
    if len(labels) > 1 or len(labels[0]) != 3:
        raise ValueError(f"{quoted(head.strip())} is not action:cost:probability")
    action, cost, probability = labels[0][0], *map(_number, labels[0][1:])
    if not 0 < probability <= 1:
        raise ValueError(f"the probability {probability:g} must be above 0 and at most 1")
    if words[-1].startswith(ARM_TAG):
        action = unquote(words[-1].removeprefix(ARM_TAG))
    return action, 0 - cost, probability, dict(_features(body))


def _features(body: str) -> Iterator[tuple[str, float]]:
    for section in body.split("|"):
        words, prefix, scale = section.split(), "", 1.0
        if section[:1].strip():
            namespace, _, weight = words.pop(0).partition(":")
            prefix, scale = f"{namespace}.", _number(weight or "1")
        for word in words:
            name, _, value = word.partition(":")
            yield prefix + name, scale * _number(value or "1")


def _number(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"{quoted(text)} is not a number")
    return number


def write(log: Log) -> Iterator[bytes]:
    """Write a log as text. A line holds one choice, so a slate gives only its first slot."""
    for chunk in log.chunks():
        rows = chunk if chunk.position is None else chunk.only(np.flatnonzero(chunk.position == 1))
        assert rows.probability is not None
        contexts = [None] * rows.size if rows.contexts is None else rows.contexts
        columns = rows.arm.tolist(), rows.reward.tolist(), rows.probability.tolist(), contexts
        lines = [
            f"{arm + 1}:{0 - reward:.12g}:{probability:.12g} {ARM_TAG}{_escaped(log.arms[arm].key)}"
            f"| {' '.join(_words(context))}\n"
            for arm, reward, probability, context in zip(*columns, strict=True)
        ]
        yield "".join(lines).encode()


def _words(context: Any) -> Iterator[str]:
    for name, value in flattened(as_record(context)):
        if isinstance(value, str):
            yield f"{_escaped(name.partition('[')[0])}={_escaped(value)}"
        elif value is not None:
            yield f"{_escaped(name)}:{value:.12g}"


def flattened(record: Mapping[str, Any], path: str = "") -> Iterator[tuple[str, Any]]:
    """Each single value with its path, such as `visit.pages` or `tags[0]`."""
    for key, value in record.items():
        if isinstance(value, dict):
            yield from flattened(value, f"{path}{key}.")
        elif isinstance(value, list):
            yield from flattened({f"{key}[{n}]": part for n, part in enumerate(value)}, path)
        else:
            yield f"{path}{key}", value


def _escaped(text: str) -> str:
    return quote(text, safe="[]")
