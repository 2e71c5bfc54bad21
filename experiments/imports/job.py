"""An uploaded file's import, run by a worker."""

import io

import msgspec

from experiments.access.audit import Actor
from experiments.files import FileError, Table
from experiments.imports.importing import Imported, import_file
from experiments.imports.options import ImportSpec
from experiments.jobs import Progress
from experiments.models import Job
from experiments.services.errors import Refused
from experiments.services.uploads import MAX_UNPACKED_BYTES


def run(job: Job, progress: Progress) -> Imported:
    spec = msgspec.convert(job.params["options"], ImportSpec)
    try:
        table = Table(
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
    actor = Actor(job.params["actor"], user=job.created_by)
    return import_file(project=job.project, table=table, spec=spec, actor=actor, progress=progress)
