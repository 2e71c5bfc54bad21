"""Which of a file's columns mean what."""

from typing import Annotated, Literal

from msgspec import Meta

from experiments.core.errors import Refused
from experiments.services.specs import ShortKey, Spec
from manyarms_sdk.wire import Key


class FileSpec(Spec):
    encoding: str = "utf-8"
    timezone: str = "UTC"
    decimal: Literal["point", "comma"] | None = None
    sheet: Key | None = None


class ImportSpec(FileSpec, kw_only=True):
    """As the options of `manyarms import`."""

    experiment: ShortKey
    arm: Key
    click: Key
    bucket: ShortKey | None = None
    bucket_column: Key | None = None
    unit: Key | None = None
    time: Key | None = None
    decision: Key | None = None
    position: Key | None = None
    probability: Key | None = None
    value: Key | None = None
    context: Annotated[list[Key], Meta(max_length=500)] = []
    split: str | None = None

    def check(self) -> None:
        if (self.bucket is None) == (self.bucket_column is None):
            raise Refused("bucket", "Give either the bucket's key or the column that holds it.")

    @property
    def has_decisions(self) -> bool:
        return bool(self.decision or self.position or self.probability or self.context)
