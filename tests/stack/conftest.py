from tests.hubs.conftest import hub, no_wait_before_a_retry, shop, start_hub  # noqa: F401
