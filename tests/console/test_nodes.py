"""The console in front of several nodes."""

from agentlog.log.location import Location
from tests.console.support import Visitor
from tests.support.admin import TOKENS
from tests.support.servers import offering


async def test_a_sign_in_and_a_sign_out_hold_on_every_node(serve, database_url, tmp_path):
    a, b = [await serve(offering(), location=Location(tmp_path / name, database_url), tokens=TOKENS) for name in "ab"]
    visitor = await Visitor(a).sign_in()
    visitor.server = b
    assert (await visitor.get("/apps")).status == 200
    assert (await visitor.post("/sign-out")).status == 303
    visitor.server = a
    assert (await visitor.get("/apps")).status == 303
