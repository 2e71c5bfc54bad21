"""Takes some ids out of the archive, by writing again each file that holds them."""

from collections import Counter
from collections.abc import Callable

from django.db import transaction

from experiments.archive import files, spans
from experiments.archive.models import LogFile
from experiments.archive.store import ArchiveError, open_store


def erase(project_id: int, ids: list[str], progress: Callable[[float], None]) -> Counter[str]:
    """Rows removed, by log. Call it inside `files.our_turn`."""
    removed: Counter[str] = Counter()
    if not (listed := list(spans.files_of(project_id))):
        return removed
    import polars as pl

    store, theirs = open_store(), pl.col("unit").is_in(ids)
    for done, file in enumerate(listed):
        progress(done / len(listed))
        data = files.fetch(store, file)
        if not (count := pl.read_parquet(data, columns=["unit"]).filter(theirs).height):
            continue
        kept = pl.read_parquet(data).filter(~theirs)
        new = files.write(store, file.log, project_id, kept) if kept.height else None
        if new and not files.read(store, new).equals(kept):
            raise ArchiveError(f"The new copy of {file.path} differs from it, so it stays.")
        with transaction.atomic():
            LogFile.objects.filter(pk=file.pk).update(listed=False)
            if new:
                LogFile.objects.filter(pk=new.pk).update(listed=True)
        removed[file.log] += count
    files.sweep()
    return removed
