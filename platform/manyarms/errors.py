"""The one error that commands show without a traceback."""

import click


class SetupError(click.ClickException):
    """Something the operator must put right. The message says what to do."""
