#!/usr/bin/env python
"""Django's own commands, on the database of MANYARMS_DATA_DIR or DATABASE_URL."""

import sys
import warnings
from contextlib import nullcontext

from django.core.management import execute_from_command_line

from manyarms.errors import SetupError
from manyarms.runtime import database_running, use_settings

NEED_NO_DATABASE = {"--help", "check", "diffsettings", "help", "makemigrations", "spectacular"}


def main() -> None:
    use_settings()
    needs_database = len(sys.argv) > 1 and sys.argv[1] not in NEED_NO_DATABASE
    warnings.filterwarnings("ignore", "Got an error checking a consistent migration history")
    try:
        with database_running() if needs_database else nullcontext():
            if not needs_database:
                from django.conf import settings

                # A pool would wait for a database that nobody has started.
                del settings.DATABASES["default"]["OPTIONS"]["pool"]
            execute_from_command_line(sys.argv)
    except SetupError as error:
        sys.exit(f"Error: {error.message}")


if __name__ == "__main__":
    main()
