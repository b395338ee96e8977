"""What a one-off command leaves behind in a folder."""

import pytest
import yaml

from agentlog.audit.checkpoints import is_covered
from agentlog.runtime.runtime import open_runtime
from agentlog.web.guessing import Guesses
from agentlog.web.routes import all_routes
from agentlog.web.service import Service
from agentlog.web.sse import Streams
from agentlog.web.tokens import Tokens
from tests.audit.support import WITH_TOKENS, files_holding, team_run
from tests.support.admin import Admin
from tests.support.partner import Partner
from tests.support.servers import Running, offering


@pytest.fixture
def write(tmp_path):
    def write(config):
        (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
        return tmp_path / "config.yaml"

    return write


def saying(text, name="a"):
    return {"name": name, "message_template": text}


async def all_signed(location):
    async with location.open(write=False) as store:
        return await is_covered(store)


async def test_a_local_run_is_signed_before_the_command_exits(location):
    assert (await Running(None, location).command("run", "hi", "--demo"))[0] == 0
    assert await all_signed(location)


async def test_a_server_signs_its_last_refusals_on_the_way_out(serve, http):
    server = await serve(offering(), **WITH_TOKENS)
    async with http.get(f"{server.url}/health") as response:
        assert response.status == 401
    await server.stop()
    assert await server.events("refusals")
    assert await all_signed(server.location)


async def test_building_the_routes_starts_nothing(location):
    async with open_runtime(location, "serve") as runtime:
        before = set(runtime.engine.background._tasks)
        assert all_routes(
            Service(runtime, Tokens(runtime, (), "127.0.0.1"), Streams(runtime), Guesses(runtime.refusals))
        )
        assert runtime.engine.background._tasks == before


async def test_a_run_with_another_file_does_not_bring_a_disabled_app_back(serve, model, write, http):
    server = await serve(offering(saying("served")), **WITH_TOKENS)
    assert (await Admin(server).send("PATCH", "apps/acme-server", {"enabled": False}))[0] == 200
    await server.stop()
    catalog = await server.events("catalog")
    other = {
        "agents": [model.agent("a", api_key="a-key-of-its-own", skills=["brief"])],
        "teams": [{"name": "panel", "agents": ["a"], "strategy": "broadcast", "rounds": 1}],
        "skills": [{"id": "brief", "published": True, "instructions": "Be brief."}],
    }
    status, out, err = await server.command("run", "hi", "--config", write(other), "--team", "panel", "-q")
    assert (status, out) == (0, "re: hi\n"), err
    assert "Be brief." in model.requests[0]["messages"][0]["content"]
    assert model.headers[0]["Authorization"] == "Bearer a-key-of-its-own"
    assert files_holding(server.location.data_dir, "a-key-of-its-own") == []
    assert await server.events("catalog") == catalog
    assert (await server.command("replay", "--all"))[0] == 0

    await server.restart()
    partner = Partner(http, server.url, "acme-server")
    async with partner.post(partner.message("initialize", {"protocolVersion": "2025-11-25"})) as response:
        assert response.status == 403


async def test_a_run_neither_withdraws_a_servers_demo_nor_restores_it(serve):
    server = await serve(demo=True)
    await server.stop()
    catalog = await server.events("catalog")
    assert (await server.command("run", "hi", "--agents", "alpha", "-q"))[:2] == (0, "alpha received: hi\n")
    assert await server.events("catalog") == catalog

    await (await serve()).stop()
    catalog = await server.events("catalog")
    assert (await server.command("run", "hi", "--demo", "--agents", "beta", "-q"))[:2] == (0, "beta processed: hi\n")
    assert await server.events("catalog") == catalog


async def test_a_run_with_the_served_file_keeps_what_an_admin_changed(serve, write):
    config = offering(saying("from the file"))
    server = await serve(config)
    await server.change("agents", server.runtime.catalog.named["a"].id, message_template="from the admin")
    await server.stop()
    assert (await server.command("run", "hi", "--config", write(config), "-q"))[:2] == (0, "from the admin\n")


@pytest.mark.sqlite_only
async def test_commands_configure_a_folder_until_a_server_has_started_on_it(serve, location, write):
    here = Running(None, location)
    for text in ("first", "second"):
        await here.command("run", "hi", "--config", write({"agents": [saying(text)]}))
    assert (await here.command("run", "hi", "-q"))[1] == "second\n"
    await (await serve()).stop()
    assert (await here.command("run", "hi", "-q", "--config", write({"agents": [saying("third")]})))[1] == "third\n"
    assert (await here.command("run", "hi", "-q"))[1] == "second\n"


async def test_a_fork_with_a_file_leaves_alone_a_catalog_that_was_made_over_http(serve, write):
    server = await serve(**WITH_TOKENS)
    assert (await Admin(server).send("POST", "agents", saying("served")))[0] == 201
    run_id = await team_run(server)
    await server.stop()
    catalog, file = await server.events("catalog"), write({"agents": [saying("forked")]})
    status, out, _ = await server.command("fork", run_id, "--at", "round/1/a", "--config", file)
    assert (status, "forked" in out) == (0, True)
    assert await server.events("catalog") == catalog
