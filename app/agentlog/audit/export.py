"""Writing an export: one run and the turns before it, with proof. docs/export-format.md describes the file."""

import asyncio
from collections.abc import AsyncIterator
from hashlib import sha256

import orjson

from agentlog.audit.chain import checked_rows, definitions_of
from agentlog.audit.checkpoints import Signer, covering
from agentlog.audit.handovers import Handovers
from agentlog.audit.tree import path_to
from agentlog.errors import UserError
from agentlog.log.event import Row, now
from agentlog.log.events import Json
from agentlog.log.evidence import turns_up_to
from agentlog.log.keys import Keys
from agentlog.log.runs import find_run
from agentlog.log.store import Store

FORMAT, VERSION = "agentlog-export", 1
BUNDLE = "agentlog-bundle"  # a file of many exports: see `audit.bundle`


def seal_statement(digest: str) -> bytes:
    return f"agentlog export {VERSION}\n{digest}".encode()


async def export_lines(store: Store, keys: Keys, run_id: str) -> AsyncIterator[bytes]:
    """Raises `Tampered`, and seals nothing, if a stream's chain is broken."""
    signer, content = Signer(keys), sha256()
    async for entry in _entries(store, signer.key, run_id):
        line = orjson.dumps(entry, option=orjson.OPT_APPEND_NEWLINE)
        content.update(line)
        yield line
    seal = {"kind": "seal", "signature": signer.sign(seal_statement(content.hexdigest()))}
    yield orjson.dumps(seal, option=orjson.OPT_APPEND_NEWLINE)


async def _entries(store: Store, key: str, run_id: str) -> AsyncIterator[Json]:
    if not (run := await find_run(store, run_id)):
        raise UserError(f"there is no run {run_id}")
    yield {"kind": FORMAT, "version": VERSION, "run": run_id, "at": now(), "key": key}
    handovers = (await Handovers.stored(store)).chain
    written: set[str] = set()  # the digests of the definitions that the file has so far
    for turn in await turns_up_to(store, run):
        rows = await checked_rows(store, turn.id)
        needed = await definitions_of(store, rows[0])
        new = [text.decode() for digest, text in needed.items() if digest not in written]
        written.update(needed)
        proof = await _proof(store, rows[-1])
        # The first verifiers refuse a proof line with another key than the header's, but pass over unknown fields.
        has_earlier_key = proof is not None and proof["checkpoint"]["key"] != key
        for row in rows:
            entry = _event(row) | ({"definitions": new} if new and row.seq == 1 else {})
            if handovers:
                entry["handovers"], handovers = handovers, []
            if has_earlier_key and row is rows[-1]:
                entry["proof"] = proof
            yield entry
            await asyncio.sleep(0)
        if proof and not has_earlier_key:
            yield {"kind": "proof", **proof}


async def _proof(store: Store, row: Row) -> Json | None:
    if not (checkpoint := await covering(store, row.position)):
        return None
    path = path_to(await store.hashes(checkpoint["after"], checkpoint["until"]), row.hash)
    return {"path": [[before.hex(), after.hex()] for before, after in path], "checkpoint": checkpoint}


def _event(row: Row) -> Json:
    return {
        "kind": "event",
        "stream": row.stream,
        "seq": row.seq,
        "type": row.type,
        "version": row.version,
        "at": row.at,
        "envelope": row.envelope,
        "payload": None if row.payload is None else row.payload.decode(),
        "salt": None if row.salt is None else row.salt.hex(),
        "digest": row.digest.hex(),
        "hash": row.hash.hex(),
    }
