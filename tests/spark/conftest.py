from tests.support.archives import folder

__all__ = ["folder"]
