from tests.hubs.conftest import shop
from tests.support.browser import page

__all__ = ["page", "shop"]
