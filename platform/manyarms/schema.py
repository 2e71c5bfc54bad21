"""Bring the database's tables up to date."""

import psycopg
from django.apps import apps
from django.conf import settings
from django.core.management import call_command
from django.db import connection as django_connection
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.loader import MigrationLoader

from experiments.core.sql import KEEPALIVES
from manyarms.broker import queues_install
from manyarms.database import connect, require_sessions
from manyarms.errors import SetupError

MIGRATION_LOCK = int.from_bytes(b"manyarms")


def migrate() -> int:
    """Apply pending migrations and say how many. Nodes that start together take turns."""
    require_sessions()
    with connect() as connection:
        connection.execute(KEEPALIVES)
        connection.execute("SELECT pg_advisory_xact_lock(%s)", [MIGRATION_LOCK])
        if not settings.BROKER_URL:
            try:
                queues_install(connection)
            except psycopg.errors.InsufficientPrivilege as error:
                raise SetupError(
                    f"The user in DATABASE_URL must own the database: {error}"
                ) from error
        executor = MigrationExecutor(django_connection)
        _refuse_newer(executor.loader)
        pending = executor.migration_plan(executor.loader.graph.leaf_nodes())
        if pending:
            call_command("migrate", interactive=False, verbosity=0)
    return len(pending)


def _refuse_newer(loader: MigrationLoader) -> None:
    """Refuse a database that a newer release has migrated, since we could spoil it."""
    # Libraries may delete their old migrations.
    libraries = {app.label for app in apps.get_app_configs() if "experiments" not in app.name}
    missing = set(loader.applied_migrations) - set(loader.disk_migrations)
    if unknown := sorted(key for key in missing if key[0] not in libraries):
        raise SetupError(
            f"A newer release has migrated this database ({'.'.join(unknown[-1])}). "
            "Install that release, or restore a backup from before the upgrade."
        )
