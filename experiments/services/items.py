from experiments.items.services import items_update

__all__ = ["items_update"]
