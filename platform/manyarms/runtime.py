"""Get a process ready for work: its data directory, Django, and the database."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from manyarms.datadir import DataDir
from manyarms.postgres.cluster import Cluster


def use_settings() -> None:
    # Not setdefault: the shell of someone with a Django site of their own may name that site's.
    os.environ["DJANGO_SETTINGS_MODULE"] = "manyarms.settings"


def private_cluster() -> Cluster | None:
    """The data directory's own cluster, unless DATABASE_URL names a server."""
    if os.environ.get("DATABASE_URL", "").strip():
        return None
    return Cluster(DataDir.from_environment().path)


@contextmanager
def database_running() -> Iterator[None]:
    DataDir.from_environment().create()
    cluster = private_cluster()
    with cluster.running() if cluster else nullcontext():
        yield
