from tests.hubs.conftest import shop

__all__ = ["shop"]
