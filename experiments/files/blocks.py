"""A text file as blocks of whole lines in UTF-8, so that memory does not grow with its size."""

import codecs
from collections.abc import Iterable, Iterator

from experiments.files.columns import FileError

LONGEST_ROW = 16 * 2**20
ENCODING_HINT = "give the file's encoding, such as cp1252 or utf-16"


def line_blocks(chunks: Iterable[bytes], encoding: str) -> Iterator[bytes]:
    """Cut a text into blocks of whole lines, with every kind of line end made a line feed."""
    if codecs.lookup(encoding).name != "utf-8":
        chunks = (text.encode() for text in codecs.iterdecode(chunks, encoding))
    # A block is held back, so that a last line without a line end is not left on its own.
    block, rest, first = b"", b"", True
    try:
        for chunk in chunks:
            if first:
                chunk, first = chunk.removeprefix(codecs.BOM_UTF8), False
            if b"\r" in chunk or rest.endswith(b"\r"):
                # A carriage return at the very end may be half of a pair, so it waits.
                chunk, rest = rest + chunk, b""
                chunk = chunk.replace(b"\r\n", b"\n")
                chunk = chunk[:-1].replace(b"\r", b"\n") + chunk[-1:]
            end = chunk.rfind(b"\n") + 1
            if end:
                if block:
                    yield block
                block, rest = b"".join([rest, memoryview(chunk)[:end]]), b""
            rest += chunk[end:]
            if len(rest) > LONGEST_ROW:
                raise FileError(f"a row is longer than {LONGEST_ROW >> 20} MB")
    except UnicodeError:
        raise FileError(f"this is not {encoding} text; {ENCODING_HINT}") from None
    if block or rest:
        yield block + rest.removesuffix(b"\r") + b"\n" if rest else block


def decoded(block: bytes, first_row: int) -> str:
    try:
        return block.decode()
    except UnicodeDecodeError as error:
        row = first_row + block.count(b"\n", 0, error.start)
        raise FileError(f"row {row} is not UTF-8 text; {ENCODING_HINT}") from None
