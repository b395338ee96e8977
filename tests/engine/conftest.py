from tests.hubs.conftest import hub, shop, start_hub

__all__ = ["hub", "shop", "start_hub"]
