"""What importing the client brings with it."""

import subprocess
import sys

from tests.support.servers import environment

NEWLY_IMPORTED = """
import sys
import aiohttp, orjson, yarl
before = set(sys.modules)
import agentlog.client
print(*sys.modules.keys() - before)
"""


def test_the_client_imports_nothing_of_the_server_and_no_other_library():
    modules = subprocess.check_output([sys.executable, "-c", NEWLY_IMPORTED], env=environment(), text=True).split()
    beyond_python = {name for name in modules if name.partition(".")[0] not in sys.stdlib_module_names}
    shared = {name for name in beyond_python if not name.startswith("agentlog.client")}
    assert shared == {
        "agentlog",
        *(f"agentlog.{n}" for n in ("errors", "event_stream", "limits", "protocol", "proxies", "retry_after")),
    }
