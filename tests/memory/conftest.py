from tests.hubs.conftest import hub, no_wait_before_a_retry, start_hub  # noqa: F401
from tests.python.conftest import code, fresh_code  # noqa: F401
