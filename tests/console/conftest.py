import pytest

from tests.console.support import Visitor
from tests.hubs.conftest import hub, shop, start_hub  # noqa: F401
from tests.support.browser import chromium, page  # noqa: F401


@pytest.fixture
async def visitor(server):
    """Signed in as an admin, at the `server` that the test's module defines."""
    return await Visitor(server).sign_in()
