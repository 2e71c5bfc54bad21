"""Files sent through the dashboard or the API, to analyse at once or to import in a job."""

import io
from typing import TYPE_CHECKING

import msgspec
from django.core.files.uploadedfile import UploadedFile

from experiments.core.audit import Actor
from experiments.core.errors import Refused
from experiments.core.file_options import FileOptions
from experiments.core.jobs import MAX_UPLOAD_BYTES, job_start
from experiments.models import Job, Project
from experiments.services.file_specs import AnalyzeSpec, ImportSpec

if TYPE_CHECKING:
    from experiments.files import Table
    from experiments.files.analysis import Analysis

MAX_UNPACKED_BYTES = 4 * MAX_UPLOAD_BYTES


def checked_file(file: object) -> UploadedFile:
    if not isinstance(file, UploadedFile):
        raise Refused("file", "Send the file as the form field `file`.")
    if (file.size or 0) > MAX_UPLOAD_BYTES:
        raise Refused(
            "file", f"It is over {MAX_UPLOAD_BYTES // 2**20} MiB. Gzip it, or use the command line."
        )
    return file


def analyze_upload(file: object, spec: AnalyzeSpec) -> "Analysis":
    from experiments.files import FileError
    from experiments.files.analysis import analyze, parse_split

    upload, split = checked_file(file), parse_split(spec.split) if spec.split else None
    options = msgspec.structs.asdict(spec)
    for name in FileOptions.__struct_fields__:
        del options[name]
    options |= {"metrics": options.pop("metric"), "alpha": round(1 - options.pop("confidence"), 10)}
    try:
        assert upload.file is not None
        table = spec.table(upload.file, name=upload.name, max_bytes=MAX_UNPACKED_BYTES)
        return analyze(table, **options | {"split": split})
    except FileError as error:
        raise Refused("file", str(error)) from None


def import_upload(*, project: Project, file: object, spec: ImportSpec, actor: Actor) -> Job:
    return file_job_start(project=project, kind="import", file=file, spec=spec, actor=actor)


def file_job_start(
    *, project: Project, kind: str, file: object, spec: FileOptions, actor: Actor, **params: object
) -> Job:
    """Store an upload and start its job, which finds `spec` in its `params` as `options`."""
    upload = checked_file(file)
    params |= {"options": msgspec.to_builtins(spec), "actor": actor.label}
    content = (upload.name or "the file", upload.read())
    return job_start(project=project, kind=kind, params=params, user=actor.user, upload=content)


def uploaded_table(job: Job, spec: FileOptions) -> "Table":
    source = io.BytesIO(job.upload.data)
    return spec.table(source, name=job.upload.name, max_bytes=MAX_UNPACKED_BYTES)
