from tests.hubs.conftest import hub, shop, start_hub  # noqa: F401
from tests.support.browser import chromium, page  # noqa: F401
