"""Two defaults, at the address that the released migration of the reports' tables names."""

from experiments.models.reports import every_kind, new_secret

__all__ = ["every_kind", "new_secret"]
