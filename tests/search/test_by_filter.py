"""Exporting and erasing by filter."""

import asyncio
import random

import asyncpg
import orjson

from agentlog.client import Client
from agentlog.log import sqlite_index
from agentlog.log.contents import label_facet
from agentlog.log.phrases import tokens
from tests.audit import independent
from tests.audit.support import ADMIN as ADMIN_HEADERS
from tests.audit.support import cli
from tests.audit.test_erasure_copies import fork, stored_bytes
from tests.search.support import ADMIN, call, kept, start
from tests.support.admin import Admin
from tests.team.support import Api


async def test_a_subjects_runs_are_one_file_that_verifies(serve, tmp_path):
    server, file = await start(serve), tmp_path / "zoe.jsonl"
    first = await call(server, "one", subject="zoe")
    await call(server, "two", after=first)
    await call(server, "three", app="acme-shop", subject="zoe")
    await call(server, "a namesake", app="rival-server", subject="zoe")
    await call(server, "someone else", subject="max")
    wrote = (
        await cli(server, "export", "--company", "acme", "--subject", "zoe", "--since", "1h", "-o", file, "--json")
    ).json
    assert (wrote["runs"], wrote["apps"]) == (3, ["acme-server", "acme-shop"])
    async with server.http.get(
        f"{server.url}/admin/v1/export?subject=zoe&company=acme", headers=ADMIN_HEADERS
    ) as response:
        over_http = await response.read()
    data, key = file.read_bytes(), wrote["key"]
    for bundle in (data, over_http, b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n")):
        answers = [independent.verify(export, key) for export in independent.split_bundle(bundle, key)]
        assert answers == ["echo echo: three", "echo echo: two"]
        file.write_bytes(bundle)
        report = (
            await cli(
                None, "verify", file, "--public-key", key, "--receipt", orjson.dumps(first.receipt).decode(), "--json"
            )
        ).json
        assert (report["ok"], report["events"]) == (True, 12)
    assert len({run for event in await server.events("reads") for run in event.envelope["run_ids"]}) == 3

    header, *_, seal = data.splitlines(keepends=True)
    newer, older = independent.split_bundle(data, key)
    spoiled = [header + newer + seal, header + older + newer + seal, data.removesuffix(seal), data + seal, data[:-200]]
    for bundle in (*spoiled, data.replace(b"three", b"tree"), data.replace(b'"version":1', b'"version":2', 1)):
        file.write_bytes(bundle)
        assert (await cli(None, "verify", file)).status == 1
    file.write_bytes(data)
    assert (await cli(None, "verify", file, "--public-key", "0" * 64)).status == 1
    assert "bundle" in (await cli(None, "replay", file)).err
    file.write_bytes(older)
    assert (await cli(None, "replay", file)).status == 0
    assert (await cli(server, "export", "--text", "nowhere", "-o", tmp_path / "none")).status == 1


async def test_erasure_takes_any_filter_but_never_none(serve):
    server = await start(serve)
    stays, _ = (
        await call(server, "my card", labels={"a": "1"}),
        await call(server, "My card is 4111", labels={"a": "1"}),
    )
    for nothing in ([], ["--reason", "x"], ["--subject", ""], ["--text", " "], ["--company", ""], ["--app", "acme"]):
        assert (await cli(server, "erase", *nothing, "--yes", *ADMIN)).status == 2
    for body in ({"reason": "x"}, {"label": []}, {"q": ""}, {"subjet": "x"}, {"run": stays.run_id, "company": "acme"}):
        assert (await Admin(server).send("POST", "erasures", body))[0] == 400
    ran = await cli(server, "erase", "--text", "card is", "--label", "a=1", "--since", "1h", "--yes", *ADMIN)
    assert "Matched in: acme-server." in ran.out and await kept(server) == {stays.run_id}


async def index_bytes(location):
    """On PostgreSQL the files of the GIN index, and what can be read of its table."""
    if not location.database_url:
        return b"".join(path.read_bytes() for path in location.data_dir.iterdir())
    connection = await asyncpg.connect(location.database_url)
    try:
        await connection.execute("CHECKPOINT")
        files = """SELECT pg_read_binary_file(pg_relation_filepath(indexrelid))
            FROM pg_index WHERE indrelid = 'agentlog.words'::regclass"""
        rows = await connection.fetch(f"{files} UNION ALL SELECT convert_to(tokens::text, 'UTF8') FROM agentlog.words")
        return b"".join(row[0] for row in rows)
    finally:
        connection.terminate()


async def test_no_word_or_token_of_an_erased_subject_is_left_while_indexing_goes_on(serve, location, monkeypatch):
    monkeypatch.setattr(sqlite_index, "SPAN", 256)
    server, chance = await start(serve), random.Random(0)
    index, subject, texts = server.engine.store.index, "CUSTOMER-QX81724", []

    def words(letters):
        """In capitals, so that the small letters of a token can only come from the index."""
        return " ".join("".join(chance.choices(letters, k=12)) for _ in range(chance.choice([3, 10, 40])))

    async with Client(server.url, "acme-server", "acme-server-secret") as client:

        async def theirs():
            texts.append(text := f"{words('ЖЗЛФЦЧШЩЭЮЯ')} 龘靐")
            return await client.call("echo", text, subject=subject, labels={"ward": "ONCOLOGY"})

        async def others():
            return await client.call("echo", words("ABCDEFGHIJKLMNOP"), subject="someone else")

        held = await client.call("echo", "KEEP THIS WHOLE", subject="held")
        await Admin(server).post("holds", {"subject": "held", "company": "acme", "reason": "Case"})
        for _ in range(8):
            *_, last = await asyncio.gather(*(others() for _ in range(15)), theirs())
            await index.catch_up()
        await Api(server, "admin-token").result(await fork(server, last.run_id))
        # FTS5 stores only what a token does not share with the one before it, so their ends are looked for.
        ends = {token[-6:] for text in texts for token in tokens(text) if len(token) == 12}
        ends |= {"_靐", label_facet("ward", "ONCOLOGY")[-12:]}
        before = await index_bytes(location)
        assert all(end.encode() in before for end in ends if not location.database_url)
        assert sum(end.encode() in before for end in ends) > 8

        async def keep_calling():
            while not erasing.done():
                await others()
                await index.catch_up()

        await asyncio.gather(theirs(), theirs())  # these are still to be indexed
        reason = f"Asked by {subject}"
        erasing = asyncio.create_task(
            cli(
                server,
                "erase",
                "--company",
                "acme",
                "--subject",
                subject,
                "--reason",
                reason,
                "--yes",
                "--json",
                *ADMIN,
            )
        )
        await keep_calling()
    assert (erasing.result().status, erasing.result().json["runs"]) == (0, 11)

    left = await index_bytes(location) + await stored_bytes(location)
    traces = ends | {word for text in texts for word in text.split()} | {subject, "ONCOLOGY"}
    traces |= {token[-6:] for text in texts for token in tokens(text) if len(token) >= 5}
    assert [trace for trace in traces if trace.encode() in left] == []
    assert (await cli(server, "verify")).status == 0
    assert (await cli(server, "erase", "--subject", "held", "--yes", *ADMIN)).status == 1
    assert (await cli(server, "replay", held.run_id)).status == 0
    assert [run["run_id"] for run in (await cli(server, "runs", "--text", "keep this", "--json")).json["runs"]] == [
        held.run_id
    ]
    assert (await Admin(server).get("audit?source=erasures"))["events"][3]["reason"] == "Asked by [subject]"
