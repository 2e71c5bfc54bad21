"""A file, or a job's upload, as a table."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from experiments.files import Table
from experiments.models import Job
from experiments.services.file_options import FileSpec
from experiments.services.uploads import MAX_UNPACKED_BYTES


def table_of(source: Path | io.BytesIO, spec: FileSpec, **more: Any) -> Table:
    return Table(source, spec.encoding, spec.timezone, spec.decimal, spec.sheet, **more)


@contextmanager
def uploaded(job: Job, spec: FileSpec) -> Iterator[Table]:
    source = io.BytesIO(job.upload.data)
    yield table_of(source, spec, name=job.upload.name, max_bytes=MAX_UNPACKED_BYTES)
