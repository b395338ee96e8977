from tests.hubs.conftest import hub, shop, start_hub  # noqa: F401
