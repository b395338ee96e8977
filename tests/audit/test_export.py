"""One file that a third party can verify and replay."""

import asyncio
import random
import subprocess
import sys
from hashlib import sha256
from types import SimpleNamespace

import orjson
import pytest

from agentlog import limits
from agentlog.audit.anchors import Anchors, Receipt
from agentlog.audit.checkpoints import Signer
from agentlog.audit.export import seal_statement
from agentlog.audit.export_file import verify_export
from agentlog.log.event import GENESIS, event_hash, payload_digest
from agentlog.log.keys import Keys
from agentlog.log.location import Location
from tests.audit import independent
from tests.audit.support import WITH_TOKENS, cli, export
from tests.support.admin import Admin
from tests.support.mutations import mutants
from tests.support.partner import result_of
from tests.support.servers import ROOT, environment, launch, offering

QUESTION = "And the third question, which is 很长\u2028?"


@pytest.fixture
async def case(serve, model, tmp_path):
    """The third turn of a conversation, among another company's runs."""
    server = await serve(offering(model.agent()), **WITH_TOKENS)
    acme, rival = await server.partner(), await server.partner("rival-server")
    first = await acme.call("bot", "first question")
    same = {"conversationId": first["conversationId"]}
    others = [await rival.call("bot", "rival's secret") for _ in range(5)]
    await acme.call("bot", "second question", **same)
    async with acme.start("bot", QUESTION, **same) as response:
        result = await result_of(response)
    others.append(await acme.call("bot", "a later secret", **same))
    run_id, key = result["structuredContent"]["runId"], Signer(server.engine.keys).key
    file, receipt = await export(server, run_id, tmp_path), result["_meta"]["agentlog/receipt"]
    return SimpleNamespace(server=server, run=run_id, file=file, key=key, receipt=receipt, first=first, others=others)


async def test_a_verifier_written_from_the_page_accepts_it_with_the_receipt(case):
    data = case.file.read_bytes()
    assert independent.verify(data, case.key, case.receipt) == f"re: {QUESTION}"
    assert data.count(b'"kind":"proof"') == 3
    with pytest.raises(AssertionError):
        independent.verify(forged(entries(case.file), rehash=False, change=b"fifth"), FORGER.key)


async def test_it_holds_nothing_of_other_conversations_or_later_turns(case):
    text = case.file.read_text()
    assert "first question" in text
    assert not [word for word in ("secret", "rival", *(other["runId"] for other in case.others)) if word in text]


async def test_it_verifies_and_replays_with_no_data_folder_key_or_server(case, tmp_path, model):
    await case.server.stop()
    (empty := tmp_path / "empty").mkdir()
    asked, receipt = len(model.requests), orjson.dumps(case.receipt).decode()
    for script, options, expected in (
        ("verify", ["--public-key", case.key, "--receipt", receipt], "The receipt matches"),
        ("replay", [], "identical"),
        ("trace", ["--step", "answer"], "content: re: first question"),
    ):
        command = [sys.executable, ROOT / "tools" / f"{script}.py", case.file, *options]
        done = subprocess.run(command, cwd=empty, env=environment(PYTHONPATH=""), capture_output=True, text=True)
        assert done.returncode == 0 and expected in done.stdout and "Not proved" not in done.stdout, done.stderr
    assert not list(empty.iterdir()) and len(model.requests) == asked


async def test_any_single_change_to_it_is_caught(case, tmp_path):
    data, chance, changed = case.file.read_bytes(), random.Random(0), tmp_path / "changed.jsonl"
    lines = [line + b"\n" for line in data.split(b"\n")[:-1]]

    def variations():
        for n, line in enumerate(lines):
            before, after = lines[:n], lines[n + 1 :]
            yield before + after
            yield [*before, line, line, *after]
            yield before
            yield [*before, line[: len(line) // 2]]
            if after:
                yield [*before, after[0], line, *after[1:]]
            entry = orjson.loads(line)
            for blanked in [*({name: None} for name in entry), {"payload": None, "salt": None}, {"extra": 1}]:
                yield [*before, orjson.dumps(entry | blanked) + b"\n", *after]
        for at in [*chance.sample(range(len(data)), 500), *range(len(data) - 160, len(data))]:
            yield [data[:at], bytes([data[at] ^ chance.choice([1, 32, 128])]), data[at + 1 :]]

    for pieces in variations():
        changed.write_bytes(b"".join(pieces))
        assert not verify_export(changed, Anchors()).ok, pieces
    changed.write_bytes(data.replace(b"second question", b"second quest1on", 1))
    assert verify_export(changed, Anchors()).bad_event[1] == 1
    changed.write_bytes(b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n") + b"\r\n")
    assert verify_export(changed, Anchors()).ok


async def test_anchors_that_do_not_fit_are_named(case):
    checkpoint = entries(case.file)[-2]["checkpoint"]
    for option, value, status, words in (
        ("--checkpoint", checkpoint, 0, "has not been rewritten since"),
        ("--checkpoint", checkpoint | {"events": 1}, 1, "does not match its own signature"),
        ("--receipt", case.receipt | {"hash": "00" * 32}, 1, "not the event that the receipt was given for"),
        ("--receipt", case.receipt | {"runId": case.others[0]["runId"]}, 1, "it is not here"),
        ("--public-key", checkpoint | {"key": FORGER.key}, 1, "not the public key that you gave"),
    ):
        ran = await cli(None, "verify", case.file, option, orjson.dumps(value).decode())
        assert ran.status == status and words in ran.out


@pytest.mark.parametrize("content", [b"", b"\x00\xff" * 999, b"[1]\n", b'{"kind":"agentlog-export","version":2}\n'])
@pytest.mark.parametrize("command", ["verify", "replay", "trace"])
async def test_a_foreign_file_gets_a_verdict(tmp_path, content, command):
    (tmp_path / "x.jsonl").write_bytes(content)
    ran = await cli(None, command, tmp_path / "x.jsonl")
    assert ran.status == 1 and "does not verify" in ran.out + ran.err


async def test_a_file_that_a_forger_sealed_properly_never_gets_a_traceback(case, tmp_path):
    events = [entry for entry in entries(case.file) if entry["kind"] == "event"]
    inside = [{"type": e["type"], **{n: orjson.loads(e[n]) for n in ("envelope", "payload")}} for e in events]
    statuses, header, file = set(), entries(case.file)[0], tmp_path / "forged.jsonl"
    for mutant in mutants(inside, 70):
        if not (isinstance(mutant, list) and all(isinstance(m, dict) for m in mutant)):
            continue
        changed = [
            e | {"type": str(m.get("type"))} | {n: orjson.dumps(m.get(n)).decode() for n in ("envelope", "payload")}
            for e, m in zip(events, mutant, strict=False)
        ]
        file.write_bytes(forged([header, *changed, {}]))
        for command in (["replay"], ["trace"], ["diff", case.file]):
            statuses.add((await cli(None, *command, file)).status)
    assert statuses >= {0, 1}


async def test_no_mutated_export_gets_a_traceback_or_a_hang_though_the_keys_holder_seals_it(case, tmp_path):
    *lines, _ = entries(case.file)
    file, signer, statuses = tmp_path / "mutant.jsonl", Signer(case.server.engine.keys), set()
    anchors = Anchors(case.key, lines[-1]["checkpoint"], Receipt.of(case.receipt))
    for n, mutant in enumerate(mutants(lines, 1500)):
        file.write_bytes(sealed(mutant if isinstance(mutant, list) else [mutant], signer))
        if verify_export(file, anchors).ok or n % 100 == 0:
            for command in (["verify"], ["replay"], ["trace", "--step", "answer"]):
                statuses.add((await asyncio.wait_for(cli(None, *command, file), 20)).status)
    assert statuses == {0, 1}


async def test_the_keys_holder_cannot_pass_off_events_under_a_real_proof_or_receipt(case, tmp_path):
    header, *body, proof, _ = entries(case.file)
    own = [line for line in body if line.get("stream") == case.run]
    first = [line for line in body if line.get("stream") == case.first["runId"]]
    added = chained([own[-1] | {"seq": len(own) + 1, "payload": '{"answer":["No."]}'}], bytes.fromhex(own[-1]["hash"]))

    def as_turn(events, turn):
        admission = orjson.dumps(orjson.loads(events[0]["envelope"]) | {"turn": turn}).decode()
        return chained([events[0] | {"envelope": admission}, *events[1:]])

    file, signer = tmp_path / "forged.jsonl", Signer(case.server.engine.keys)
    anchors = Anchors(case.key, proof["checkpoint"], Receipt.of(case.receipt))
    forgeries = {
        "comes after the proof": [*body, proof, *added],
        "two versions of one run": [*body, *as_turn([e | {"stream": "f" * 32} for e in first], 4), *as_turn(own, 5)],
    }
    for words, lines in forgeries.items():
        file.write_bytes(sealed([header, *lines], signer))
        assert words in verify_export(file, anchors).problem
        with pytest.raises(AssertionError):
            independent.verify(file.read_bytes(), case.key)
    file.write_bytes(sealed([header, *body, *added], signer))
    assert "did not add the last 1 event" in verify_export(file, anchors).unproved[0]


async def test_nothing_in_a_file_is_executed_or_called(case, tmp_path, model):
    header, *lines = entries(case.file)
    run = [line for line in lines if line.get("stream") == case.run]
    task, admission = orjson.loads(run[0]["payload"]), orjson.loads(run[0]["envelope"]) | {"turn": 1}
    agent = {"name": "bot", "kind": "cli", "command": "touch", "args": [str(tmp_path / "ran")], "retry_safe": True}
    elsewhere, asked = Location(tmp_path / "elsewhere"), len(model.requests)
    recorded = (await case.server.record(case.run)).accepted.payload["setup"]
    task["setup"] = dict(recorded)
    for definition in (agent, recorded["agents"][0]):
        task["setup"]["agents"] = [definition]
        run[0] |= {"payload": orjson.dumps(task).decode(), "envelope": orjson.dumps(admission).decode()}
        case.file.write_bytes(forged([header, *run, {}]))
        assert (await cli(None, "verify", case.file)).status == 0
        assert "diverged" in (await cli(None, "replay", case.file)).out
        ran = await cli(elsewhere, "fork", case.file, "--at", "answer", "--allow-writes")
        assert ran.status == 2 and "agent 'bot' is not defined here" in ran.err
    assert not (tmp_path / "ran").exists() and len(model.requests) == asked


async def test_after_an_earlier_turn_is_erased_it_still_verifies_and_says_what_is_lost(case, tmp_path):
    await Admin(case.server).post("erasures", {"run": case.first["runId"]})
    file = await export(case.server, case.run, tmp_path)
    assert "first question" not in file.read_text()
    assert independent.verify(file.read_bytes(), case.key, case.receipt) == f"re: {QUESTION}"
    assert "What was said in 1 erased run" in (await cli(None, "verify", file)).out
    assert "held turn 1 of its conversation, since erased" in (await cli(None, "replay", file)).out
    assert "NOT as sent" in (await cli(None, "trace", file, "--step", "answer")).out


async def test_the_command_writes_a_private_file_and_replaces_none(case, tmp_path):
    await case.server.stop()
    file = tmp_path / "out.jsonl"
    assert (await cli(case.server, "export", case.run[:8], "-o", file, "--json")).json["turns"] == 3
    assert file.stat().st_mode & 0o777 == 0o600
    assert (await cli(case.server, "export", case.run, "-o", file)).status == 2
    assert (await cli(case.server, "export", case.run, "-o", tmp_path / "no" / "folder")).status == 2
    piped = await cli(case.server, "export", case.run, "-o", "-")
    assert independent.verify(piped.out.encode(), case.key) == independent.verify(file.read_bytes(), case.key)


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit and /proc")
@pytest.mark.parametrize(
    ("command", "event", "mebibytes", "status", "said"),
    [
        ("verify", -1, 20, 0, "verifies"),
        ("verify", -1, 60, 2, "not enough memory"),
        ("verify", 0, 20, 2, "not enough memory"),
        ("replay", -1, 20, 2, "not enough memory"),
    ],
)
async def test_under_a_cap_on_memory_a_long_line_is_never_called_forged(case, command, event, mebibytes, status, said):
    lines = entries(case.file)
    [line for line in lines if line["kind"] == "event"][event]["payload"] += " " * mebibytes * limits.MIB
    case.file.write_bytes(forged(lines))
    process = await launch(command, case.file, capped=True)
    out = b"".join(await process.communicate()).decode()
    assert (process.returncode, said in out, "Traceback" in out) == (status, True, False), out


async def test_a_line_over_the_limit_is_named(case, monkeypatch):
    longest = max(map(len, case.file.read_bytes().splitlines(keepends=True)))
    monkeypatch.setattr(limits, "EXPORT_LINE_BYTES", longest)
    assert (await cli(None, "verify", case.file)).status == 0
    monkeypatch.setattr(limits, "EXPORT_LINE_BYTES", longest - 1)
    assert "is longer than" in (await cli(None, "verify", case.file)).out


FORGER = Signer(Keys(bytes(32)))


def entries(file):
    return [orjson.loads(line) for line in file.read_bytes().split(b"\n")[:-1]]


def forged(lines, rehash=True, change=b"first"):
    """Sealed with another key, and without the proofs that would give that away."""
    header, *body, _ = lines
    events = [line for line in body if line["kind"] == "event"]
    lines = [header | {"key": FORGER.key}, *(chained(events) if rehash else events)]
    return sealed(orjson.loads(orjson.dumps(lines).replace(b"first", change)), FORGER)


def chained(events, link=GENESIS):
    """With their digests and hashes made anew."""
    events = [dict(e) for e in events]
    for e in events:
        digest = payload_digest(bytes.fromhex(e["salt"]), e["payload"].encode())
        columns = (e[name] for name in ("stream", "seq", "type", "version", "at", "envelope"))
        link = event_hash(GENESIS if e["seq"] == 1 else link, digest, *columns)
        e |= {"digest": digest.hex(), "hash": link.hex()}
    return events


def sealed(lines, signer):
    data = b"".join(orjson.dumps(line) + b"\n" for line in lines)
    return data + orjson.dumps({"kind": "seal", "signature": signer.sign(seal_statement(sha256(data).hexdigest()))})
