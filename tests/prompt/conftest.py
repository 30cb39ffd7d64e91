from tests.models.conftest import copy_of

__all__ = ["copy_of"]
