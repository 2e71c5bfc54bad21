"""The management API. docs/api.md describes it, and /api/v1/docs lets people try it."""

from experiments.api.endpoints import ApiCall, endpoint
from experiments.api.paging import Page, Paging, page_of

__all__ = ["ApiCall", "Page", "Paging", "endpoint", "page_of"]
