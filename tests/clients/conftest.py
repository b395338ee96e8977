from tests.hubs.conftest import shop
from tests.support.browser import chromium, page

__all__ = ["chromium", "page", "shop"]
