"""The `manyarms` command. Each public module here is a command, exposed as `command`.

`--help` imports them all, so they import Django and other heavy things inside their functions.
"""

import atexit
import gc
import pkgutil
from importlib import import_module

import click

# New objects. At Python's default, a fifth of a command's time goes on looking for cycles.
COLLECT_EVERY = 50_000


class ModuleCommands(click.Group):
    def _modules(self) -> dict[str, str]:
        names = (module.name for module in pkgutil.iter_modules(__path__))
        return {name.rstrip("_").replace("_", "-"): name for name in names if name[0] != "_"}

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(self._modules())

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if module := self._modules().get(cmd_name):
            command: click.Command = import_module(f"{__name__}.{module}").command
            return command
        return None

    def invoke(self, ctx: click.Context) -> object:
        """Report any command's bad input as a message, with no traceback."""
        try:
            return super().invoke(ctx)
        except Exception as error:
            # Only now, since `--help` and several commands need none of the SDK.
            from manyarms_sdk.errors import Refused

            if isinstance(error, Refused):
                raise click.ClickException(str(error)) from None
            raise


@click.group(cls=ModuleCommands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="manyarms", prog_name="manyarms")
def main() -> None:
    """A/B tests and bandits for feeds, recommendations and ads."""
    gc.set_threshold(COLLECT_EVERY)
    atexit.register(gc.freeze)  # Or every module would be searched for cycles on the way out.
