"""The mark that says a place is the archive, and which one site may change it.

Without it, a share that is not mounted would pass for an archive, and a restored copy of the
database would delete files that the live site lists.
"""

from contextlib import suppress
from uuid import uuid4

from experiments.archive.store import ArchiveError, MissingFile, Store, open_store
from experiments.core import sql
from experiments.models.archive import LogFile, Owner

MARK = "manyarms-owner"
UNMARKED = (
    f"The archive has no {MARK} file, so it is not where this site's files were put. "
    "Check MANYARMS_ARCHIVE, and that the share is mounted."
)
NOT_OURS = (
    "The archive belongs to another site, or to the one that this was restored from. "
    "If that site has stopped for good, run `manyarms archive take-over`."
)
# A dump carries the token with it, whoever makes it, but never these.
_DATABASE = """SELECT system_identifier || '-' || oid FROM pg_control_system(), pg_database
    WHERE datname = current_database()"""


def to_read() -> Store:
    store = open_store()
    if _has_files() and not _mark_in(store):
        raise ArchiveError(UNMARKED)
    return store


def to_change() -> Store:
    """Open the archive for writing. An unmarked place becomes ours if we have no files."""
    store = open_store()
    if not _has_files() and not _mark_in(store):
        _mark(store)
    require(store)
    return store


def require(store: Store) -> None:
    """Check that the archive is still ours. Do so before each step that cannot be undone."""
    if not (found := _mark_in(store)):
        raise ArchiveError(UNMARKED)
    if found != _our_mark():
        raise ArchiveError(NOT_OURS)


def take(*, files_lost: bool) -> None:
    """Become the archive's owner, inside `files.our_turn`. The earlier one is then refused."""
    store, listed = open_store(), LogFile.objects.filter(listed=True, lost=False)
    known = files_lost or _mark_in(store) or not listed
    if not (known or any(_found(store, file.path) for file in listed)):
        raise ArchiveError(
            "None of this site's files is in the archive. Check MANYARMS_ARCHIVE, and that the "
            "share is mounted. If they are gone for good, add --files-lost."
        )
    # Our turn began by deleting those that were ours. The earlier owner may list the rest.
    LogFile.objects.filter(listed=False).delete()
    _mark(store)


def _has_files() -> bool:
    return LogFile.objects.filter(lost=False).exists()


def _found(store: Store, path: str) -> bytes:
    with suppress(MissingFile):
        return store.get(path)
    return b""


def _mark_in(store: Store) -> bytes:
    return _found(store, MARK).strip()


def _our_mark() -> bytes:
    owner = Owner.objects.first()
    return f"{sql.value(_DATABASE)}-{owner.token}".encode() if owner else b""


def _mark(store: Store) -> None:
    Owner.objects.update_or_create(pk=1, defaults={"token": uuid4()})
    store.put(MARK, _our_mark() + b"\n")
