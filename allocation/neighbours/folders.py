"""A folder of NumPy arrays and a JSON manifest: only data, mapped into memory when read."""

import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from allocation.base.types import PolicyError

VERSION = 1
Arrays = dict[str, NDArray[Any]]
Folder = str | PathLike[str]


class _Manifest(msgspec.Struct):
    format: str
    version: int
    arrays: dict[str, list[int]]
    details: dict[str, Any]


@contextmanager
def write_folder(
    folder: Folder, kind: str, details: dict[str, Any], arrays: Mapping[str, NDArray[Any]]
) -> Iterator[Path]:
    """Save arrays as `folder`, whole or not at all. Yields its draft, for further files."""
    folder = Path(folder)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        # Rewriting a mapped file would crash the processes that are reading it.
        raise PolicyError("folder", f"{folder} is in use. Save each version in a new folder.")
    draft = folder.with_name(f".{folder.name}.{uuid.uuid4().hex}")
    draft.mkdir(parents=True)
    try:
        for name, array in arrays.items():
            np.save(draft / f"{name}.npy", array, allow_pickle=False)
        shapes = {name: list(array.shape) for name, array in arrays.items()}
        manifest = _Manifest(f"manyarms-{kind}", VERSION, shapes, details)
        (draft / "manifest.json").write_bytes(msgspec.json.encode(manifest))
        yield draft
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def read_folder(folder: Folder, kind: str) -> Iterator[tuple[dict[str, Any], Arrays]]:
    """Map a folder's details and arrays. What the caller's block finds missing counts as damage."""
    folder = Path(folder)
    try:
        manifest = msgspec.json.decode((folder / "manifest.json").read_bytes(), type=_Manifest)
        if manifest.format != f"manyarms-{kind}":
            raise PolicyError("folder", f"{folder} holds no {kind}.")
        if manifest.version != VERSION:
            found = manifest.version
            raise PolicyError("folder", f"This release reads format {VERSION}, not {found}.")
        yield manifest.details, {n: _map(folder, n, s) for n, s in manifest.arrays.items()}
    except PolicyError:
        raise
    except (OSError, ValueError, KeyError, TypeError, EOFError) as error:
        message = f"The {kind} in {folder} is missing or damaged: {error}"
        raise PolicyError("folder", message) from None


def _map(folder: Path, name: str, shape: list[int]) -> NDArray[Any]:
    if not name.isidentifier():
        raise ValueError(f"{name!r} is no name for an array.")
    # A plain view, since indexing a `memmap` takes several times as long.
    array = np.asarray(np.load(folder / f"{name}.npy", mmap_mode="r", allow_pickle=False))
    if list(array.shape) != shape:
        raise ValueError(f"{name}.npy has the wrong size.")
    return array
