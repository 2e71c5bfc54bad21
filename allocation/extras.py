"""Libraries that come with an install extra, and what to tell someone who lacks them."""

import importlib
import importlib.util
from typing import Any


class MissingExtra(RuntimeError):
    """An optional library is not installed. The message says how to install it."""


def available(module: str) -> bool:
    """Whether a top-level module is installed. It is not imported."""
    return importlib.util.find_spec(module) is not None


def check(module: str, feature: str, extra: str = "ml") -> None:
    """Raise `MissingExtra` if `module` is not installed, without the cost of importing it."""
    package = module.partition(".")[0]
    if not available(package):
        raise MissingExtra(
            f"{feature} needs {package}, which is not installed. "
            f'Install it with: pip install "manyarms[{extra}]"'
        )


def require(module: str, feature: str, extra: str = "ml") -> Any:
    """Import `module`. `feature` names what needs it, and starts the message if it is missing."""
    check(module, feature, extra)
    return importlib.import_module(module)
