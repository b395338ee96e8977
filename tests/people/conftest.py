from tests.hubs.conftest import hub, start_hub  # noqa: F401
