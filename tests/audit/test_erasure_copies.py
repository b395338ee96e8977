"""Nothing that was erased is left in a copy, or comes back: through forks, restarts, crashes or backups."""

import asyncio
import itertools
import random
import re
import shutil

import pytest

from agentlog.audit import erasure
from agentlog.log.location import Location
from tests.audit.support import WITH_TOKENS, cli, export, files_holding
from tests.hubs.support import authorize, desk, requirement
from tests.support.admin import Admin
from tests.support.logs import all_rows
from tests.support.servers import offering
from tests.support.waiting import until
from tests.team.support import Api, refusing

SECRET = "My card number is 4111-1111"


async def stored_bytes(location):
    """Every payload, and every file beside the log."""
    async with location.open(write=False) as store:
        payloads = [row.payload or b"" for row in await all_rows(store)]
    return b"".join([*payloads, *(path.read_bytes() for path in location.data_dir.rglob("*") if path.is_file())])


async def is_gone(location, text=SECRET):
    return text.encode() not in await stored_bytes(location)


async def two_turns(server, model):
    partner, model.default = await server.partner(), "Noted."
    first = await partner.call("bot", SECRET)
    return first["runId"], (await partner.call("bot", conversationId=first["conversationId"]))["runId"]


async def fork(server, run_id, at="answer"):
    return (await Admin(server).send("POST", f"runs/{run_id}/forks", {"at": at}))[1].get("run_id")


async def vault_size(server):
    return len(await server.engine.store.query("SELECT name FROM secrets"))


async def test_retention_takes_the_forks_of_later_turns(serve, model, monkeypatch):
    server = await serve(offering(model.agent()), **WITH_TOKENS)
    first, second = await two_turns(server, model)
    copy = await fork(server, second)
    await Api(server, "admin-token").result(copy)
    cutoff = (await server.record(second)).accepted.at
    monkeypatch.setattr(erasure, "now", lambda: cutoff + erasure.DAY)
    await server.runtime.eraser.enforce_retention(1)
    assert {run.id for run in await server.runs() if run.erased} == {first, copy}
    assert await is_gone(server.location)


@pytest.mark.parametrize("ending", ["by itself", "by a restart", "with no server"])
async def test_a_fork_that_runs_during_an_erasure_is_erased_when_it_ends(serve, model, monkeypatch, ending):
    monkeypatch.setattr(erasure, "LEFTOVERS_SECONDS", 3600 if ending == "with no server" else 0.02)
    server = await serve(offering(model.agent()), **WITH_TOKENS)
    first, second = await two_turns(server, model)
    release, copy = model.hold(), await fork(server, second)
    await until(lambda: model.open)
    for _ in range(2):
        ran = await cli(server, "erase", first, "--yes", "--json", "--token", "admin-token")
        assert (ran.status, ran.json["unfinished"]) == (1, [copy])
    if ending == "by a restart":
        await server.restart()
    release.set()
    if ending == "with no server":
        await Api(server, "admin-token").result(copy)
        await server.stop()
        ran = await cli(server, "erase", first, "--yes", "--json")
        assert (ran.status, ran.json["runs"], ran.json["forks"]) == (0, 1, [copy])
    await until(lambda: is_gone(server.location))
    assert not (await server.record(second)).erased


async def test_a_fork_whose_source_is_erased_while_it_is_admitted_is_erased_too(serve, model, monkeypatch):
    monkeypatch.setattr(erasure, "LEFTOVERS_SECONDS", 0.02)
    server = await serve(offering(model.agent()), **WITH_TOKENS)
    first, second = await two_turns(server, model)
    submit, looked, next_completion = server.engine.submit, asyncio.Event(), erasure.Eraser._next_completion
    monkeypatch.setattr(erasure.Eraser, "_next_completion", lambda *given: looked.set() or next_completion(*given))

    async def erase_first(submission):
        await Admin(server).post("erasures", {"run": first})
        await looked.wait()  # for leftover forks, as follows each erasure
        return await submit(submission)

    monkeypatch.setattr(server.engine, "submit", erase_first)
    assert await fork(server, second)
    await until(lambda: is_gone(server.location))


async def test_a_fork_that_was_made_after_the_erasure_stays_and_none_brings_the_text_back(serve, model, tmp_path):
    server = await serve(offering(model.agent()), **WITH_TOKENS)
    first, second = await two_turns(server, model)
    files = [await export(server, run_id, tmp_path) for run_id in (first, second)]
    await Admin(server).post("erasures", {"run": first})
    await Api(server, "admin-token").result(await fork(server, second))
    assert (await Admin(server).post("erasures", {"run": first}))["runs"] == 0
    await server.stop()
    for file in files:
        assert "would bring its text back" in (await cli(server, "fork", file, "--at", "answer")).err
    assert await is_gone(server.location)


async def test_retention_outlasts_a_start_without_the_file_and_changes_on_the_record(serve, monkeypatch):
    server = await serve(offering(server={"retention_days": 30}), **WITH_TOKENS)
    await (await server.partner()).call("echo", SECRET)
    later = erasure.now() + 31 * erasure.DAY
    await server.stop()
    monkeypatch.setattr(erasure, "now", lambda: later)
    await server.restart(None)
    await until(lambda: is_gone(server.location))
    await server.restart(offering())
    trail = [event for event in await server.events("catalog") if event.type == "retention.changed"]
    assert [event.envelope for event in trail] == [{"actor": "config", "days": 30}, {"actor": "config", "days": None}]
    assert server.runtime.catalog.retention_days is None


@pytest.mark.parametrize("then", ["restart", "erase"])
async def test_a_closed_sessions_keys_leave_the_vault_after_a_crash(serve, model, monkeypatch, then):
    server = await serve(offering(model.agent()), **WITH_TOKENS)
    api = Api(server, "admin-token")
    await api.register({"name": "own", "kind": "openai", "base_url": model.url, "api_key": "its-key"}, session_id="s")
    run_id = (await api.run(session_id="s", agents=["bot"]))["meta"]["run_id"]
    monkeypatch.setattr(server.engine.background, "spawn", lambda work: work.close())  # as if it died at that point
    assert (await api.send("DELETE", "/sessions/s")).status == 200
    assert await vault_size(server) == 1
    await server.stop()
    if then == "erase":
        await cli(server, "erase", run_id, "--yes")
    await server.restart()

    async def is_empty():
        return not await vault_size(server)

    await until(is_empty)


async def test_a_session_that_closes_during_a_registration_leaves_no_key(serve, model, monkeypatch):
    server = await serve(offering(), **WITH_TOKENS)
    vault, sessions = server.runtime.catalog.vault, server.runtime.teams.sessions

    async def close_first(holder, secret):
        monkeypatch.setattr(vault, "put", put)
        await sessions.delete("s")
        return await put(holder, secret)

    put = vault.put
    monkeypatch.setattr(vault, "put", close_first)
    agent = {"name": "own", "kind": "openai", "base_url": model.url, "api_key": "its-key"}
    await Api(server, "admin-token").register(agent, session_id="s")
    stored = {name for (name,) in await server.engine.store.query("SELECT name FROM secrets")}
    assert stored == (await sessions.find("s")).secrets


@pytest.mark.parametrize("source", ["store", "list"])
async def test_a_restored_backup_repeats_the_later_erasures(serve, model, tmp_path, source):
    history = tmp_path / "history.jsonl"
    history.write_text('{"prompt": "4111-1111 was imported"}\n')
    server = await serve(offering(model.agent()), history=history, **WITH_TOKENS)
    api, backup, new = Api(server, "admin-token"), tmp_path / "backup", Location(tmp_path / "new")
    first, second = await two_turns(server, model)
    await api.result(await fork(server, second))
    await api.register({"name": "own", "kind": "openai", "base_url": model.url, "api_key": "k"}, session_id="4111-1111")
    release, unfinished = model.hold(), await api.start(SECRET, session_id="4111-1111", agents=["bot"])
    await until(lambda: model.open)
    await cli(server, "backup", backup)
    release.set()
    await api.result(unfinished)
    await api.send("DELETE", "/sessions/4111-1111")
    for scope in ({"run": first}, {"run": unfinished}, {"imported_history": True}):
        await Admin(server).post("erasures", scope)
    old = server.location.database_url or server.location.data_dir
    if source == "list":
        assert (await cli(server, "erase", "--export", old := tmp_path / "erased.json", "--json")).json["erasures"] == 5

    assert "--no-later-erasures" in (await cli(new, "restore", backup)).err
    if not server.location.database_url:
        assert "master key is missing" in (await cli(new, "restore", backup, "--erasures-from", old)).err
        new.data_dir.mkdir()
        shutil.copy(server.location.data_dir / "master.key", new.data_dir)
    assert (await cli(new, "restore", backup, "--erasures-from", old, "--json")).json["erased"] == 3
    assert files_holding(new.data_dir, "4111-1111") == []
    assert files_holding(backup, "4111-1111") == ["events.db"]
    assert "holds a log already" in (await cli(new, "restore", backup, "--no-later-erasures")).err
    assert (await cli(new, "verify")).status == 0
    restored = await serve(location=new, **WITH_TOKENS)
    assert [run.id for run in await restored.runs() if not run.erased] == [second]
    assert (await vault_size(restored), (await Api(restored, "admin-token").get("/sessions"))["sessions"]) == (0, [])


async def test_a_restored_backup_repeats_the_later_revocations_and_the_file_undoes_none(serve, tmp_path):
    server, backup, new = await serve(offering(), **WITH_TOKENS), tmp_path / "backup", Location(tmp_path / "new")
    admin, old_secret = Admin(server), offering()["apps"][0]["secret"]
    token = (await admin.post("people", {"name": "ann", "role": "admin"}))["token"]
    await admin.patch("agents/echo", {"enabled": False})
    await cli(server, "erase", "--export", stale := tmp_path / "stale.json")
    await admin.patch("agents/echo", {"enabled": True})
    await cli(server, "backup", backup)
    await admin.post("apps/acme-server/reset-secret")
    await admin.patch("apps/rival-server", {"enabled": False})
    await admin.patch("people/ann", {"token": "another-token-for-ann"})
    await cli(server, "erase", "--export", latest := tmp_path / "latest.json")
    if not server.location.database_url:
        new.data_dir.mkdir()
        shutil.copy(server.location.data_dir / "master.key", new.data_dir)
    ran = await cli(new, "restore", backup, "--erasures-from", latest, "--erasures-from", stale, "--json")
    assert len(ran.json["revoked"]) == 3
    restored = await serve(offering(), location=new, **WITH_TOKENS)
    catalog = restored.runtime.catalog
    assert catalog.authenticate("acme-server", old_secret) is None
    assert (catalog.apps["rival-server"].enabled, catalog.named["echo"].enabled) == (False, True)
    assert (await Admin(restored, token).send("GET", "apps"))[0] == 401
    new_secret = (await Admin(restored).post("apps/acme-server/reset-secret"))["secret"]
    assert catalog.authenticate("acme-server", new_secret)


async def test_a_restored_backup_loses_the_rights_and_gains_the_holds_of_later_days(serve, model, shop, tmp_path):
    config = desk(
        model, shop.url, model.agent(skills=["desk"]), {"name": "echo", "kind": "echo"}, hub={"auth": "oauth"}
    )
    server, backup, new = await serve(config, **WITH_TOKENS), tmp_path / "backup", Location(tmp_path / "new")
    admin, partner = Admin(server), await server.partner()
    released, held = [(await partner.call("echo"))["runId"] for _ in range(2)]
    await admin.patch("companies/acme", {"agents": ["bot"]})
    await authorize((await requirement(partner))["authorizationUrl"])
    await admin.post("people", {"name": "ann", "role": "admin"})
    await admin.post("holds", {"run": released, "reason": "Old case"})
    await cli(server, "backup", backup)
    await admin.patch("companies/rival", {"agents": ["echo"]})
    await admin.patch("agents/bot", {"skills": []})
    await admin.patch("people/ann", {"role": "user"})
    await server.engine.hubs.revoke("acme-server", "pos", "admin:test")
    await admin.post("holds/release", {"run": released})
    await admin.post("holds", {"run": held, "reason": "New case"})
    await cli(server, "erase", "--export", later := tmp_path / "later.json")
    new.data_dir.mkdir()
    for key in server.location.data_dir.glob("master.key"):  # on PostgreSQL it is in the environment
        shutil.copy(key, new.data_dir)
    assert len((await cli(new, "restore", backup, "--erasures-from", later, "--json")).json["revoked"]) == 4
    restored = await serve(config, location=new, **WITH_TOKENS)
    catalog = restored.runtime.catalog
    assert [list(catalog.companies[company].agents) for company in ("rival", "acme")] == [["echo"], ["bot"]]
    assert (list(catalog.named["bot"].skills), catalog.people["ann"].role) == ([], "user")
    assert catalog.grants.get("acme-server", "pos").status == "MISSING"
    assert [(h["target"], h["reason"]) for h in (await Admin(restored).get("holds"))["holds"]] == [(held, "New case")]


async def test_restore_refuses_a_list_that_is_cut_short_or_of_another_log(serve, tmp_path):
    server, other = await serve(offering()), await serve(offering(), location=Location(tmp_path / "other"))
    await cli(server, "backup", tmp_path / "backup")
    await cli(server, "erase", "--export", whole := tmp_path / "whole.json")
    (tmp_path / "cut.json").write_bytes(whole.read_bytes()[:-4])
    refusals = {
        other.location.data_dir: "another log",
        tmp_path / "cut.json": "not a whole list",
        "none": "cannot read",
    }
    for source, message in refusals.items():
        ran = await cli(Location(tmp_path / "new"), "restore", tmp_path / "backup", "--erasures-from", source)
        assert (ran.status, message in ran.err) == (2, True)
    assert not (tmp_path / "new").exists()


class Mix:
    """Random use of a server. Each run says a word of its own, which its agent's replies do not repeat."""

    def __init__(self, server, model, partners, seed, monkeypatch):
        self.server, self.model, self.partners, self.monkeypatch = server, model, partners, monkeypatch
        self.chance, self.numbers = random.Random(seed), itertools.count()
        self.api, self.admin = Api(server, "admin-token"), Admin(server)
        self.words, self.conversations, self.running = {}, [], []

    def word(self):
        return f"<word{next(self.numbers)}>"

    async def some_run(self):
        return self.chance.choice(sorted(await self.server.runs()))

    async def turn(self):
        word, continued = self.word(), self.conversations and self.chance.random() < 0.7
        partner, more = self.chance.choice(self.conversations) if continued else (self.chance.choice(self.partners), {})
        result = await partner.call("bot", word * self.chance.choice([1, 30, 2000]), **more)
        self.conversations.append((partner, {"conversationId": result["conversationId"]}))
        self.words[result["runId"]] = word

    async def session_turn(self):
        word, strategy = self.word(), self.chance.choice(["sequential", "broadcast", "debate"])
        result = await self.api.run(word, session_id=self.chance.choice("ab"), strategy=strategy, rounds=1)
        self.words[result["meta"]["run_id"]] = word

    async def close_session(self):
        await self.api.send("DELETE", f"/sessions/{self.chance.choice('ab')}")

    async def fork(self):
        parent = await self.server.record((await self.some_run()).id)
        if parent.steps and (run_id := await fork(self.server, parent.id, self.chance.choice(list(parent.steps)))):
            await self.api.result(run_id)

    async def slow_fork(self):
        parent = await self.server.record((await self.some_run()).id)
        if "answer" in parent.steps and not parent.erased:
            release = self.model.hold()
            self.running.append((release, await fork(self.server, parent.id)))
            await until(lambda: not self.model.script)

    async def end_forks(self):
        while self.running:
            release, run_id = self.running.pop()
            release.set()
            await self.api.result(run_id)

    async def erase(self):
        run = await self.some_run()
        scopes = [{"run": run.id}] * 6 + [{"conversation": run.conversation}] * 2 + [{"company": "rival"}]
        status, answer = await self.admin.send("POST", "erasures", self.chance.choice(scopes))
        assert status == 200 or "is running" in answer["error"]

    async def retention(self):
        runs = sorted(await self.server.runs())
        cutoff = self.chance.choice(runs[: 1 + len(runs) // 2]).started_at
        self.monkeypatch.setattr(erasure, "now", lambda: cutoff + erasure.DAY)
        await self.server.runtime.eraser.enforce_retention(1)

    async def holds_only_what_is_kept(self):
        kept = {self.words[run.id] for run in await self.server.runs() if run.id in self.words and not run.erased}
        return {word.decode() for word in re.findall(rb"<word\d+>", await stored_bytes(self.server.location))} == kept


@pytest.mark.parametrize("seed", range(4))
async def test_no_erased_word_is_left_after_a_random_mix(serve, model, location, monkeypatch, seed):
    monkeypatch.setattr(erasure, "LEFTOVERS_SECONDS", 0.02)
    model.default = "Noted."
    config = offering(model.agent(), model.agent("cached", cache=True), {"name": "mock", "message_template": "Fine."})
    server = await serve(config, history=location.data_dir / "history.jsonl", **WITH_TOKENS)
    partners = await asyncio.gather(server.partner(), server.partner("rival-server"))
    mix = Mix(server, model, partners, seed, monkeypatch)
    weights = {mix.turn: 8, mix.session_turn: 4, mix.close_session: 1, mix.fork: 6, mix.slow_fork: 3}
    weights |= {mix.end_forks: 1, mix.erase: 3, mix.retention: 1}
    await mix.turn()
    for _ in range(3):
        for action in mix.chance.choices(list(weights), list(weights.values()), k=25):
            await action()
        await mix.end_forks()
        await until(mix.holds_only_what_is_kept)
    assert {bool(run.erased) for run in await server.runs()} == {True, False}
    assert (await cli(server, "verify")).status == 0


async def test_a_history_given_to_a_turn_that_failed_is_erased_from_the_forks_of_later_turns(serve, model):
    server = await serve(offering(model.agent()), **WITH_TOKENS)
    model.script, model.default = [refusing], "Noted."
    said = [("user", SECRET), ("assistant", "Noted."), ("user", "And now?")]
    chat = {"model": "bot", "messages": [{"role": role, "content": text} for role, text in said]}
    await Api(server, "acme-server:acme-server-secret").send("POST", "/v1/chat/completions", chat)
    (first,) = await server.runs()
    second = await (await server.partner()).call("bot", conversationId=first.conversation)
    await Api(server, "admin-token").result(copy := await fork(server, second["runId"]))
    assert first.status == "failed" and SECRET in str((await server.record(copy)).accepted.payload)
    assert (await Admin(server).post("erasures", {"run": first.id}))["forks"] == [copy]
    assert await is_gone(server.location)
