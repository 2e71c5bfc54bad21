"""Bring the database's tables up to date."""

import psycopg
from django.conf import settings
from django.core.management import call_command
from django.db import connection as django_connection
from django.db.migrations.executor import MigrationExecutor

from manyarms.broker import queues_install
from manyarms.database import connect
from manyarms.errors import SetupError

MIGRATION_LOCK = int.from_bytes(b"manyarms")


def migrate() -> int:
    """Apply pending migrations and say how many. Nodes that start together take turns."""
    with connect() as connection:
        connection.execute("SELECT pg_advisory_xact_lock(%s)", [MIGRATION_LOCK])
        if not settings.BROKER_URL:
            try:
                queues_install(connection)
            except psycopg.errors.InsufficientPrivilege as error:
                raise SetupError(
                    f"The user in DATABASE_URL must own the database: {error}"
                ) from error
        executor = MigrationExecutor(django_connection)
        pending = executor.migration_plan(executor.loader.graph.leaf_nodes())
        if pending:
            call_command("migrate", interactive=False, verbosity=0)
    return len(pending)
