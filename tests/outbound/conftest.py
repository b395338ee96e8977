import pytest

from tests.hubs.conftest import hub, no_wait_before_a_retry, start_hub  # noqa: F401


@pytest.fixture
async def providers(aiohttp_server):
    """A request that a provider would refuse fails the test, whatever the test itself checks."""
    from tests.support.providers import Providers  # the providers' packages take seconds to import

    providers = Providers()
    providers.url = str((await aiohttp_server(providers.app)).make_url("/v1"))
    yield providers
    assert providers.refusals == []
