"""Reading an export, which is verifying it. The file is nobody's word until then, and is only ever data."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import Any

import msgspec
import orjson

from agentlog import limits
from agentlog.audit.anchors import Anchors
from agentlog.audit.chain import Findings, Tampered, check_stream, counted, moment, raise_if_out_of_memory
from agentlog.audit.checkpoints import as_checkpoint, is_signed, signed_by
from agentlog.audit.decisions import decisions_in
from agentlog.audit.export import BUNDLE, FORMAT, VERSION, seal_statement
from agentlog.audit.handovers import Handovers
from agentlog.audit.tree import HASH, climb
from agentlog.errors import MALFORMED, UserError
from agentlog.log.event import Row
from agentlog.log.events.audit import STREAM_ERASED, Checkpoint
from agentlog.log.events.runs import RUN_ACCEPTED, RUN_ENDED

HEADER_BYTES = limits.KIB


@dataclass
class Export:
    run: str
    at: str
    key: str
    streams: list[list[Row]] = field(default_factory=list)  # the turns in order, and the run itself last
    proofs: dict[str, Checkpoint] = field(default_factory=dict)  # by stream
    definitions: dict[str, bytes] = field(default_factory=dict)  # by digest
    handovers: Handovers = field(default_factory=Handovers)  # they end in `key`


def read_export(path: Path) -> Export:
    """Raises `Tampered` unless the file is whole, and as its signer wrote it."""
    lines = numbered_lines(path)
    export = read_sealed(lines)
    if extra := next(lines, None):
        raise Tampered(f"line {extra[0]} comes after the seal")
    return export


def read_sealed(lines: Iterator[tuple[int, bytes]]) -> Export:
    """Takes lines up to an export's seal, and no more."""
    content = sha256()
    number, line = next(lines, (1, b""))
    export = _header(line)
    try:
        content.update(line + b"\n")
        for number, line in lines:  # noqa: B007
            match entry := parse_line(line):
                case {"kind": "event"}:
                    _add_event(export, entry)
                case {"kind": "proof"}:
                    _add_proof(export, entry)
                case {"kind": "seal", "signature": str(signature)} if len(entry) == 2:
                    _check_turns(export)
                    _check_definitions(export)
                    if not signed_by(export.key, signature, seal_statement(content.hexdigest())):
                        raise Tampered("the seal does not match: lines have been changed, added, removed or moved")
                    return export
                case _:
                    raise ValueError
            content.update(line)
            content.update(b"\n")
    except MALFORMED as error:
        raise_if_out_of_memory(error)
        raise Tampered(f"line {number} is cut short, or is not a line of an export") from None
    raise Tampered(f"it is cut short: it ends at line {number}, with no seal")


def verify_export(path: Path, anchors: Anchors) -> Findings:
    try:
        return findings_on(read_export(path), anchors)
    except Tampered as fault:
        return Findings.of(fault)


def numbered_lines(path: Path) -> Iterator[tuple[int, bytes]]:
    """Without what a mail program or an editor may add: a byte order mark, carriage returns and empty lines."""
    try:
        with path.open("rb") as file:
            number, line = 1, file.readline(HEADER_BYTES).removeprefix(b"\xef\xbb\xbf")
            while line:
                if line := line.rstrip(b"\r\n"):
                    yield number, line
                number, line = number + 1, file.readline(limits.EXPORT_LINE_BYTES + 1)
                if len(line) > limits.EXPORT_LINE_BYTES:
                    raise Tampered(f"line {number} is longer than {limits.EXPORT_LINE_BYTES:,} bytes")
    except OSError as error:
        raise UserError(f"cannot read {path}: {error.strerror}") from None


def parse_line(line: bytes) -> Any:
    """Not with orjson, which first reserves twelve times the length of a line."""
    try:
        return msgspec.json.decode(line)
    except msgspec.DecodeError:
        raise ValueError("it is not JSON") from None


def _header(line: bytes) -> Export:
    try:
        header = orjson.loads(line)
        if header["kind"] == BUNDLE:
            raise Tampered("a bundle of many exports is where one export should be: split it, or export one run")
        if header["kind"] == FORMAT:
            if header["version"] != VERSION:
                raise Tampered(f"it has format version {header['version']!r}, and this agentlog reads {VERSION}")
            return Export(_typed(header["run"], str), moment(header["at"]), _typed(header["key"], str))
    except MALFORMED:
        pass
    raise Tampered("it is not an agentlog export: it does not begin with an export's header, in UTF-8")


def _typed(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise TypeError
    return value


def _add_event(export: Export, entry: dict[str, Any]) -> None:
    salt, payload = entry["salt"], entry["payload"]
    row = Row(
        0,
        _typed(entry["stream"], str),
        _typed(entry["seq"], int),
        _typed(entry["type"], str),
        _typed(entry["version"], int),
        _typed(entry["at"], int),
        _typed(entry["envelope"], str),
        bytes.fromhex(entry["digest"]),
        bytes.fromhex(entry["hash"]),
        None if salt is None else bytes.fromhex(salt),
        None if payload is None else payload.encode(),
    )
    if not export.streams and "handovers" in entry:
        export.handovers = Handovers(entry["handovers"])
        if export.handovers.latest_key != export.key:
            raise Tampered("its handovers do not lead to the key that it is sealed with")
    if row.stream in export.proofs:
        raise Tampered("it comes after the proof of its run, which does not cover it", (row.stream, row.seq))
    if not export.streams or export.streams[-1][0].stream != row.stream:
        if export.streams:
            check_stream(export.streams[-1])
        export.streams.append([])
    export.streams[-1].append(row)
    for text in entry.get("definitions", ()):
        export.definitions[sha256(text.encode()).hexdigest()] = text.encode()
    if "proof" in entry:
        _add_proof(export, entry["proof"])


def _add_proof(export: Export, entry: dict[str, Any]) -> None:
    rows, checkpoint = export.streams[-1], as_checkpoint(entry["checkpoint"])
    check_stream(rows)
    path = [(bytes.fromhex(before), bytes.fromhex(after)) for before, after in entry["path"]]
    moment(checkpoint["at"])  # refuses a time that could not be shown
    export.handovers.check(checkpoint)
    if not ((export.handovers.chain or checkpoint["key"] == export.key) and is_signed(checkpoint)):
        raise Tampered(f"checkpoint {checkpoint['number']} is not signed with the export's key")
    if any(len(part) % HASH for level in path for part in level) or (
        climb(rows[-1].hash, path).hex() != checkpoint["root"]
    ):
        raise Tampered(f"checkpoint {checkpoint['number']} does not hold it", (rows[-1].stream, rows[-1].seq))
    export.proofs[rows[-1].stream] = checkpoint


def _check_turns(export: Export) -> None:
    if not export.streams or export.streams[-1][0].stream != export.run:
        raise Tampered(f"it does not end with the run that it names, {export.run}")
    if len({rows[0].stream for rows in export.streams}) < len(export.streams):
        raise Tampered("it holds two versions of one run")
    check_stream(export.streams[-1])
    conversation = orjson.loads(export.streams[-1][0].envelope)["conversation"]
    for turn, (first, *_) in enumerate(export.streams, 1):
        admission = orjson.loads(first.envelope)
        if (first.type, admission["conversation"], admission["turn"]) != (RUN_ACCEPTED.name, conversation, turn):
            raise Tampered(f"turn {turn} of the conversation is missing or out of place")


def _check_definitions(export: Export) -> None:
    """A run's hashes cover a definition only through its digest, so the file must have the one with that digest."""
    for first, *_ in export.streams:
        if first.version != RUN_ACCEPTED.version or first.payload is None:
            continue
        setup = orjson.loads(first.payload)["setup"]
        try:
            setup = orjson.loads(export.definitions[setup]) if isinstance(setup, str) else setup
            parts = setup, *setup.get("uses", {}).values()
            named = {d for p in parts for d in (*p["agents"], *p["skills"], p["prompts"]) if isinstance(d, str)}
        except KeyError:
            named = None
        if named is None or not named <= export.definitions.keys():
            raise Tampered("a definition that it refers to is missing or has been changed", (first.stream, first.seq))


def findings_on(export: Export, anchors: Anchors) -> Findings:
    streams, rows = export.streams, export.streams[-1]
    findings = Findings(events=sum(map(len, streams)))
    earlier = f" and {counted(len(streams) - 1, 'earlier turn')}" if len(streams) > 1 else ""
    findings.proved.append(
        f"All {counted(findings.events, 'event')} of run {export.run}{earlier} are as they were sealed at {export.at}."
    )
    if own := export.proofs.get(export.run):
        findings.proved.append(f"The run was in the log by checkpoint {own['number']}, of {moment(own['at'])}.")
    findings.proved += decisions_in(rows)
    anchors.check_key(export.key, findings, export.handovers)
    if receipt := anchors.receipt:
        named = (row for turn in streams for row in turn if (row.stream, row.seq) == (receipt.run, receipt.seq))
        receipt.check(next(named, None), findings)
    kept = anchors.checkpoint
    for checkpoint in export.proofs.values():
        if kept and kept["number"] == checkpoint["number"] and kept != checkpoint:
            raise Tampered(f"the log has been rewritten: its checkpoint {kept['number']} is not the one that you gave")
    if own and own == kept:
        findings.proved.append("That checkpoint is the one that you gave, so the run has not been rewritten since.")
    elif receipt and receipt.run == export.run:
        if later := rows[-1].seq - receipt.seq:
            findings.unproved.append(f"That whoever holds the key did not add the last {counted(later, 'event')}.")
    else:
        hint = f", or --checkpoint with a copy of checkpoint {own['number']} that was kept elsewhere" if own else ""
        findings.unproved.append(
            f"That whoever holds the key did not write it anew. Give the caller's --receipt{hint}."
        )
    if missing := len(streams) - len(export.proofs):
        findings.unproved.append(f"No checkpoint had covered the end of {counted(missing, 'run')} in it yet.")
    if not any(row.type == RUN_ENDED.name for row in rows):
        findings.unproved.append("How the run ended: it was unfinished when it was exported.")
    if erased := sum(turn[-1].type == STREAM_ERASED.name for turn in streams):
        findings.unproved.append(f"What was said in {counted(erased, 'erased run')}. The erasure is on the record.")
    return findings
