from tests.readers.conftest import read

__all__ = ["read"]
