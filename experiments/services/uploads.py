"""Files sent through the dashboard or the API, to analyse at once or to import in a job."""

from typing import TYPE_CHECKING, Annotated, Literal

import msgspec
from django.core.files.uploadedfile import UploadedFile
from msgspec import Meta

from experiments.core.audit import Actor
from experiments.core.errors import Refused
from experiments.core.jobs import MAX_UPLOAD_BYTES, job_start
from experiments.models import Job, Project
from experiments.services.file_options import FileSpec, ImportSpec
from experiments.services.specs import Spec
from manyarms_sdk.wire import Key

if TYPE_CHECKING:
    from experiments.files.analysis import Analysis

MAX_UNPACKED_BYTES = 4 * MAX_UPLOAD_BYTES


class AnalyzeSpec(Spec):
    """As the options of `manyarms analyze`."""

    arm: Key
    control: Key
    metric: Annotated[list[Key], Meta(min_length=1, max_length=100)]
    unit: Key | None = None
    covariate: Key | None = None
    split: str | None = None
    confidence: Annotated[float, Meta(ge=0.5, le=0.9999)] = 0.95
    lower_is_better: list[Key] = []
    per: Literal["row", "unit"] = "row"
    missing: Literal["refuse", "zero", "skip"] = "refuse"
    drop_mixed_units: bool = False
    encoding: str = "utf-8"
    decimal: Literal["point", "comma"] | None = None
    sheet: Key | None = None


def checked_file(file: object) -> UploadedFile:
    if not isinstance(file, UploadedFile):
        raise Refused("file", "Send the file as the form field `file`.")
    if (file.size or 0) > MAX_UPLOAD_BYTES:
        raise Refused(
            "file", f"It is over {MAX_UPLOAD_BYTES // 2**20} MiB. Gzip it, or use the command line."
        )
    return file


def analyze_upload(file: object, spec: AnalyzeSpec) -> "Analysis":
    from experiments.files import FileError, Table
    from experiments.files.analysis import analyze, parse_split

    upload, options = checked_file(file), msgspec.structs.asdict(spec)
    reading = {name: options.pop(name) for name in ("encoding", "decimal", "sheet")}
    try:
        options["split"] = parse_split(spec.split) if spec.split else None
    except ValueError as error:
        raise Refused("split", str(error)) from None
    options |= {"metrics": options.pop("metric"), "alpha": round(1 - options.pop("confidence"), 10)}
    try:
        assert upload.file is not None
        table = Table(upload.file, name=upload.name, max_bytes=MAX_UNPACKED_BYTES, **reading)
        return analyze(table, **options)
    except FileError as error:
        raise Refused("file", str(error)) from None


def import_upload(*, project: Project, file: object, spec: ImportSpec, actor: Actor) -> Job:
    return file_job_start(project=project, kind="import", file=file, spec=spec, actor=actor)


def file_job_start(
    *, project: Project, kind: str, file: object, spec: FileSpec, actor: Actor, **params: object
) -> Job:
    """The job finds `spec` among its `params`, as `options`."""
    upload = checked_file(file)
    params |= {"options": msgspec.to_builtins(spec), "actor": actor.label}
    content = (upload.name or "the file", upload.read())
    return job_start(project=project, kind=kind, params=params, user=actor.user, upload=content)
