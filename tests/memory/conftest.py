from tests.hubs.conftest import hub, no_wait_before_a_retry, start_hub  # noqa: F401
