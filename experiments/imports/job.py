"""An uploaded file's import, run by a worker."""

import msgspec

from experiments.access.audit import Actor
from experiments.imports.importing import Imported, import_file
from experiments.imports.options import ImportSpec
from experiments.imports.reading import uploaded
from experiments.jobs import Progress
from experiments.models import Job


def run(job: Job, progress: Progress) -> Imported:
    spec = msgspec.convert(job.params["options"], ImportSpec)
    actor = Actor(job.params["actor"], user=job.created_by)
    with uploaded(job, spec) as table:
        return import_file(
            project=job.project, table=table, spec=spec, actor=actor, progress=progress
        )
