"""A job's uploaded file, as a table."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

from experiments.files import FileError, Table
from experiments.imports.options import FileSpec
from experiments.models import Job
from experiments.services.errors import Refused
from experiments.services.uploads import MAX_UNPACKED_BYTES


@contextmanager
def uploaded(job: Job, spec: FileSpec) -> Iterator[Table]:
    try:
        yield Table(
            io.BytesIO(job.upload.data),
            spec.encoding,
            spec.timezone,
            spec.decimal,
            spec.sheet,
            name=job.upload.name,
            max_bytes=MAX_UNPACKED_BYTES,
        )
    except FileError as error:
        raise Refused("", str(error)) from None
