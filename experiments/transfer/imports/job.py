"""An uploaded file's import, run by a worker."""

import msgspec

from experiments.core.audit import Actor
from experiments.core.jobs import Progress
from experiments.models import Job
from experiments.services.file_specs import ImportSpec
from experiments.services.uploads import uploaded_table
from experiments.transfer.imports.importing import Imported, import_file


def run(job: Job, progress: Progress) -> Imported:
    spec = msgspec.convert(job.params["options"], ImportSpec)
    actor = Actor(job.params["actor"], user=job.created_by)
    table = uploaded_table(job, spec)
    return import_file(project=job.project, table=table, spec=spec, actor=actor, progress=progress)
