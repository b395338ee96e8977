"""A bundle: the exports of many runs in one file, under a seal of its own. docs/export-format.md describes it."""

from collections.abc import AsyncIterator, Iterator
from dataclasses import replace
from hashlib import sha256
from itertools import chain
from pathlib import Path

import orjson

from agentlog.audit.anchors import Anchors
from agentlog.audit.chain import Findings, Tampered, counted, moment, raise_if_out_of_memory
from agentlog.audit.checkpoints import Signer, signed_by
from agentlog.audit.export import BUNDLE, export_lines
from agentlog.audit.export_file import Export, findings_on, numbered_lines, parse_line, read_sealed, verify_export
from agentlog.audit.handovers import Handovers
from agentlog.errors import MALFORMED
from agentlog.log.event import now
from agentlog.log.events.audit import STREAM_ERASED
from agentlog.log.events.runs import RUN_ENDED
from agentlog.log.keys import Keys
from agentlog.log.runs import RunRow
from agentlog.log.store import Store

VERSION, SEAL = 1, "agentlog-bundle-seal"


def _statement(digest: str) -> bytes:
    return f"agentlog bundle {VERSION}\n{digest}".encode()


async def last_turns(runs: AsyncIterator[RunRow]) -> AsyncIterator[RunRow]:
    """Of runs that come newest first, those that the export of a later turn does not hold already."""
    covered: dict[str, int] = {}  # by conversation, until its first turn has passed
    async for run in runs:
        if run.turn > covered.get(run.conversation, 0):
            covered[run.conversation] = run.turn
            yield run
        if run.turn == 1:
            del covered[run.conversation]


async def bundle_lines(store: Store, keys: Keys, runs: AsyncIterator[RunRow]) -> AsyncIterator[bytes]:
    """Raises `Tampered`, and seals nothing, if a stream's chain is broken."""
    signer = Signer(keys)
    header = {"kind": BUNDLE, "version": VERSION, "at": now(), "key": signer.key}
    yield (line := orjson.dumps(header, option=orjson.OPT_APPEND_NEWLINE))
    content = sha256(line)
    async for run in runs:
        async for line in export_lines(store, keys, run.id):
            content.update(line)
            yield line
    seal = {"kind": SEAL, "signature": signer.sign(_statement(content.hexdigest()))}
    yield orjson.dumps(seal, option=orjson.OPT_APPEND_NEWLINE)


def verify_file(path: Path, anchors: Anchors) -> Findings:
    """A bundle, or one export."""
    lines = numbered_lines(path)
    _, first = next(lines, (1, b""))
    if f'"{BUNDLE}"'.encode() not in first:
        return verify_export(path, anchors)
    try:
        return _verify_bundle(first, lines, anchors)
    except Tampered as fault:
        return Findings.of(fault)
    except MALFORMED as error:
        raise_if_out_of_memory(error)
        return Findings("it is cut short, or has a line that belongs to no export")


def _exports(first: bytes, lines: Iterator[tuple[int, bytes]], key: str) -> Iterator[Export]:
    """One at a time. The bundle is whole only if this comes to its end."""
    content = sha256(first + b"\n")

    def sealed(*head: tuple[int, bytes]) -> Iterator[tuple[int, bytes]]:
        for number, line in chain(head, lines):
            content.update(line)
            content.update(b"\n")
            yield number, line

    for number, line in lines:
        match parse_line(line):
            case {"kind": "agentlog-bundle-seal", "signature": str(signature), **rest} if not rest:
                if not signed_by(key, signature, _statement(content.hexdigest())):
                    raise Tampered("the bundle's seal does not match: exports have been added, removed or moved")
                if extra := next(lines, None):
                    raise Tampered(f"line {extra[0]} comes after the seal")
                return
        export = read_sealed(sealed((number, line)))
        if export.key != key:
            raise Tampered(f"the export at line {number} is sealed with another key than the bundle")
        yield export
    raise Tampered("it is cut short: the bundle has no seal")


def _verify_bundle(first: bytes, lines: Iterator[tuple[int, bytes]], anchors: Anchors) -> Findings:
    header = orjson.loads(first)
    if (header["kind"], header["version"]) != (BUNDLE, VERSION):
        raise Tampered(f"it is a bundle of version {header['version']!r}, and this agentlog reads {VERSION}")
    findings, unchecked = Findings(), replace(anchors, receipt=None)
    receipt, named, handovers = anchors.receipt, None, Handovers()
    exports = runs = unproven = unfinished = erased = vouched = 0
    for export in _exports(first, lines, header["key"]):
        findings.events += findings_on(export, unchecked).events
        exports, runs, handovers = exports + 1, runs + len(export.streams), export.handovers
        unproven += len(export.streams) - len(export.proofs)
        vouched += sum(checkpoint == anchors.checkpoint for checkpoint in export.proofs.values())
        for rows in export.streams:
            unfinished += not any(row.type == RUN_ENDED.name for row in rows)
            erased += rows[-1].type == STREAM_ERASED.name
            if receipt and rows[0].stream == receipt.run and receipt.seq <= len(rows):
                named = rows[receipt.seq - 1]
    held = f"{counted(findings.events, 'event')} of {counted(runs, 'run')}, in {counted(exports, 'export')},"
    findings.proved.append(f"All {held} are as they were sealed at {moment(header['at'])}.")
    anchors.check_key(header["key"], findings, handovers)
    if receipt:
        receipt.check(named, findings)
    if vouched:
        findings.proved.append(f"The checkpoint that you gave holds {counted(vouched, 'run')} of them.")
    findings.unproved.append("That these are all the runs that were asked for.")
    for count, doubt in [
        (
            runs - vouched,
            "That whoever holds the key did not write {} anew. A receipt or a checkpoint vouches for some.",
        ),
        (unproven, "No checkpoint had covered the end of {} in it yet."),
        (unfinished, "The end of {}, unfinished at the time."),
        (erased, "What was said in {} before the erasure, which is on the record."),
    ]:
        if count:
            findings.unproved.append(doubt.format(counted(count, "run")))
    return findings
