"""A key is stored in one commit and named in the next. What a failure between them leaves is dropped later."""

import pytest

from agentlog.catalog.catalog import Catalog
from agentlog.errors import Unavailable
from agentlog.log.appender import Appender
from agentlog.log.event import now
from agentlog.log.vault import DamagedSecret, Vault
from agentlog.runtime import jobs
from tests.support.admin import TOKENS, Admin
from tests.support.servers import offering
from tests.team.support import Api

AGENT = {"name": "new", "kind": "openai", "api_key": "the-new-key"}


async def in_the_catalog(server):
    return (await Admin(server).send("POST", "agents", AGENT))[0]


async def in_a_session(server):
    return (await Api(server, "admin-token").register(AGENT, session_id="s")).status


@pytest.mark.parametrize("register", [in_the_catalog, in_a_session])
@pytest.mark.parametrize("recorded", [False, True])
async def test_only_a_key_that_no_event_names_is_dropped(serve, model, monkeypatch, register, recorded):
    server = await serve(offering(model.agent(api_key="of-the-file")), tokens=TOKENS)
    await server.runtime.teams.sessions.open("s")

    async def stored():
        return len(await server.engine.store.query("SELECT name FROM secrets"))

    with monkeypatch.context() as failing:
        owner, name = (Appender, "durable") if recorded else (type(server.engine.catalog.vault), "put")
        step = getattr(owner, name)

        async def fail_after(*arguments):
            await step(*arguments)
            raise Unavailable

        failing.setattr(owner, name, fail_after)
        assert await register(server) == 503
    await server.restart()
    await jobs.drop_stranded_secrets(server.runtime)
    assert await stored() == 3  # with its note: the change might still be under way on another node
    monkeypatch.setattr(jobs, "STRANDED_SECONDS", 0)
    await jobs.drop_stranded_secrets(server.runtime)
    assert await stored() == 1 + recorded


async def stored_key(server, name):
    """As a node that has not read it before would find it."""
    catalog = server.engine.catalog
    await catalog.catch_up()
    return await Vault(catalog.store, catalog.keys).get(catalog.named[name].api_key)


async def test_a_key_stays_while_an_entry_of_another_kind_with_the_same_id_has_it(serve, model):
    hub = {"id": "gateway", "url": model.url, "auth": "bearer", "token": "for-both"}
    server = await serve(offering(model.agent(id="gateway", api_key="for-both"), hubs=[hub]))
    await server.change("hubs", "gateway", token="its-own")
    assert await stored_key(server, "bot") == "for-both"


async def test_a_key_stays_if_another_node_names_it_again_before_it_is_dropped(serve, model, monkeypatch):
    server = await serve(offering(model.agent(id="bot", api_key="first")))
    own, durable = server.engine.catalog, Appender.durable

    async def undone_at_once(appender):
        if appender.stream != "catalog":
            return await durable(appender)
        monkeypatch.setattr(Appender, "durable", durable)
        events = await durable(appender)
        other = Catalog(own.store, own.keys, own.defaults)
        await other.change("admin:other", lambda draft: draft.update("agents", "bot", {"api_key": "first"}))
        return events

    def replace_key(draft):
        monkeypatch.setattr(Appender, "durable", undone_at_once)
        draft.update("agents", "bot", {"api_key": "second"})

    await own.change("admin:own", replace_key)
    await own.catch_up()
    assert await stored_key(server, "bot") == "first"
    assert len(await own.store.query("SELECT name FROM secrets")) == 1


@pytest.mark.parametrize("damage", [b"", b"not what was encrypted, but long enough"])
async def test_a_damaged_note_is_named_and_keeps_no_other_from_being_settled(serve, caplog, damage):
    store, vault = (server := await serve(offering())).engine.store, server.engine.catalog.vault
    damaged, stranded = [await vault.put("agent", secret) for secret in ("first-secret", "second-secret")]
    with pytest.raises(Unavailable):
        async with vault.changing("catalog", [damaged, stranded]):
            raise Unavailable
    await store.execute("UPDATE secrets SET value = ? WHERE name = ?", damage, f"unsettled/{damaged}")

    async def nothing(stream):
        return set()

    await vault.settle(now() + 1, nothing)
    assert [name for (name,) in await store.query("SELECT name FROM secrets")] == [damaged]
    assert f"the note on the secret {damaged} is damaged" in caplog.text
    await store.execute("UPDATE secrets SET value = ?", damage)
    with pytest.raises(DamagedSecret, match=damaged):
        await vault.get(damaged)
