"""Verifying a store, whole or one run of it. The whole is read once, in order of position, in flat memory."""

import asyncio
from collections.abc import AsyncIterator, Callable

import orjson

from agentlog.audit.anchors import Anchors
from agentlog.audit.chain import (
    BLANKED,
    NOT_BLANKED,
    Findings,
    Tampered,
    check_event,
    check_stream,
    counted,
    definitions_of,
    moment,
)
from agentlog.audit.checkpoints import Signer, as_checkpoint, covering, find_checkpoint, is_signed, link_to, statement
from agentlog.audit.handovers import Handovers
from agentlog.audit.tree import HASH, root_of
from agentlog.errors import Unavailable
from agentlog.log.definitions import definition_stream
from agentlog.log.event import GENESIS, Row
from agentlog.log.events.audit import CHECKPOINTS, STREAM_ERASED, Checkpoint
from agentlog.log.events.runs import RUN_ENDED
from agentlog.log.evidence import erased_at, row_at, stream_rows, turns_up_to
from agentlog.log.keys import Keys
from agentlog.log.runs import RunRow
from agentlog.log.store import Store

PAGE_ROWS = 512
HEADS = 50_000  # streams whose last event is kept in memory; the others' is looked up
LOWEST = -(2**63)


async def verify_log(
    store: Store, anchors: Anchors, progress: Callable[[int], object] = lambda position: None
) -> Findings:
    """`progress` is told each position that has been reached."""
    check = _LogCheck(store)
    try:
        await check.read(progress)
        return await check.findings(anchors)
    except Tampered as fault:
        return Findings.of(fault)
    except Unavailable:
        return Findings(f"the store cannot be read past position {max(check.position, 0)}")


async def verify_conversation(store: Store, keys: Keys, run: RunRow) -> Findings:
    """A run and the turns before it, since its requests quote them."""
    checked: set[bytes] = set()
    findings = await verify_run(store, keys, run.id, checked)
    earlier = (await turns_up_to(store, run))[:-1]
    if not (findings.ok and earlier):
        return findings
    for turn in earlier:
        await asyncio.sleep(0)
        if problem := (found := await verify_run(store, keys, turn.id, checked)).problem:
            return Findings(f"turn {turn.turn} of its conversation: {problem}", found.bad_event)
        findings.unproved += [f"Turn {turn.turn}: {doubt}" for doubt in found.unproved]
    findings.proved.append("The same checks hold for each earlier turn of its conversation.")
    return findings


async def verify_run(store: Store, keys: Keys, run_id: str, checked: set[bytes] | None = None) -> Findings:
    """One stream's chain, and the newest checkpoint that holds one of its events.

    `checked` has the statements of the checkpoints that need no second check, and gains this one's.
    """
    checked = set() if checked is None else checked
    rows, latest = await stream_rows(store, run_id), await find_checkpoint(store)
    if not rows:
        return Findings(f"there is no run {run_id}")
    findings = Findings(events=len(rows), proved=[f"Its {counted(len(rows), 'event')} match their hashes."])
    covered = [row for row in rows if latest and row.position <= latest["until"]]
    try:
        check_stream(rows)
        await definitions_of(store, rows[0])
        if covered and (checkpoint := await covering(store, covered[-1].position)):
            if covered[-1].position <= checkpoint["after"]:  # it was found by way of checkpoints that are unchecked
                raise Tampered(f"checkpoint {checkpoint['number']} does not hold it", (run_id, covered[-1].seq))
            if statement(checkpoint) not in checked:
                _check_signature(checkpoint)
                _check_range(checkpoint, await store.hashes(checkpoint["after"], checkpoint["until"]))
                checked.add(statement(checkpoint))
            findings.proved.append(f"Checkpoint {checkpoint['number']}, of {moment(checkpoint['at'])}, covers it.")
            (handovers := await Handovers.stored(store)).check(checkpoint)
            Anchors(own_key=Signer(keys).key).check_key(handovers.latest_key or checkpoint["key"], findings, handovers)
    except Tampered as fault:
        return Findings.of(fault)
    if len(covered) < len(rows):
        findings.unproved.append(f"No checkpoint covers its last {counted(len(rows) - len(covered), 'event')} yet.")
    if not any(row.type == RUN_ENDED.name for row in rows):
        findings.unproved.append("How the run ended: it is unfinished, or its end has been cut off.")
    return findings


def _check_signature(checkpoint: Checkpoint | None) -> None:
    if checkpoint and not is_signed(checkpoint):
        raise Tampered("it does not match its signature", (CHECKPOINTS, checkpoint["number"]))


def _check_range(checkpoint: Checkpoint, hashes: bytes) -> None:
    if root_of(hashes).hex() != checkpoint["root"]:
        _check_signature(checkpoint)
        found, signed = len(hashes) // HASH, checkpoint["events"]
        raise Tampered(
            f"checkpoint {checkpoint['number']}, of {moment(checkpoint['at'])}, signed {counted(signed, 'event')} at "
            f"positions {checkpoint['after'] + 1} to {checkpoint['until']}, and "
            + ("they have been rewritten or reordered" if found == signed else f"there are now {found:,}")
        )


class _LogCheck:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._heads: dict[str, tuple[int, bytes, bool, int]] = {}  # seq, hash, whether it has text, and its erasure
        self._latest: Checkpoint | None = None
        self._handovers = Handovers()
        self.position = LOWEST
        self._events = self._erased = self._uncovered = self._unsigned_erasures = 0

    async def read(self, progress: Callable[[int], object]) -> None:
        checkpoints, hashes = self._checkpoints(), bytearray()
        due, top = await anext(checkpoints, None), await self._store.settled()
        while page := await self._store.scan(self.position, max(top, due["until"] if due else 0), PAGE_ROWS):
            for row in page:
                while due and row.position > due["until"]:
                    _check_range(due, bytes(hashes))
                    due, hashes = await anext(checkpoints, None), bytearray()
                await self._check(row)
                if due:
                    hashes += row.hash
                elif row.stream != CHECKPOINTS:
                    self._uncovered += 1
                    self._unsigned_erasures += row.type == STREAM_ERASED.name
            self._events += len(page)
            self.position = page[-1].position
            progress(self.position)
        while due:
            _check_range(due, bytes(hashes))
            due, hashes = await anext(checkpoints, None), bytearray()

    async def _check(self, row: Row) -> None:
        stream = row.stream
        head = self._heads.get(stream)
        if head is None:
            if len(self._heads) >= HEADS:
                self._heads.clear()
            head = (0, GENESIS, False, 0) if row.seq == 1 else await self._look_up_head(row)
        seq, link, has_text, erasure = head
        check_event(row, seq, link)
        if row.payload is None:
            erasure = erasure or await erased_at(self._store, stream)
            if row.seq >= erasure:
                check_stream(await stream_rows(self._store, stream))  # it may be the erasure that was tampered with
                raise Tampered(BLANKED, (stream, row.seq))
        elif row.type == STREAM_ERASED.name:
            if stream.startswith(definition_stream("")):
                raise Tampered("it erases a definition, which agentlog never does", (stream, row.seq))
            if has_text:
                raise Tampered(NOT_BLANKED, (stream, row.seq))
            self._erased += 1
        else:
            has_text = True
        self._heads[stream] = row.seq, row.hash, has_text, erasure

    async def _look_up_head(self, row: Row) -> tuple[int, bytes, bool, int]:
        before = await row_at(self._store, row.stream, row.seq - 1) if isinstance(row.seq, int) else None
        if before and before.position < row.position:
            return before.seq, before.hash, before.payload is not None, 0
        return 0, GENESIS, False, 0

    async def _checkpoints(self) -> AsyncIterator[Checkpoint]:
        """Those signed so far. Each names the one before, so the last signature stands for them all."""
        last, seq = await self._store.settled(), 0
        self._handovers = handovers = await Handovers.stored(self._store)
        while page := [row for row in await self._store.rows(CHECKPOINTS, seq) if row.position <= last]:
            for row in page:
                try:
                    checkpoint = as_checkpoint(orjson.loads(row.envelope))
                except ValueError:
                    raise Tampered("it is not a checkpoint", (CHECKPOINTS, row.seq)) from None
                before, seq = self._latest, seq + 1
                expected = seq, seq, link_to(before), before["until"] if before else 0
                if (row.seq, checkpoint["number"], checkpoint["previous"], checkpoint["after"]) != expected:
                    _check_signature(before)
                    raise Tampered("it is missing, or does not follow the checkpoint before it", (CHECKPOINTS, seq))
                handovers.check(checkpoint)
                if before and not handovers.chain and checkpoint["key"] != before["key"]:
                    raise Tampered("it is signed with another key than the checkpoint before it", (CHECKPOINTS, seq))
                self._latest = checkpoint
                yield checkpoint
        _check_signature(self._latest)
        if handovers.chain and handovers.chain[-1]["checkpoint"] > seq:
            raise Tampered("it is missing, and the signing key was handed over after it", (CHECKPOINTS, seq + 1))

    async def findings(self, anchors: Anchors) -> Findings:
        latest, kept = self._latest, anchors.checkpoint
        findings = Findings(events=self._events, proved=[f"All {counted(self._events, 'event')} match their hashes."])
        if self._erased:
            findings.proved.append(
                f"Every blank payload is accounted for, by {counted(self._erased, 'recorded erasure')}."
            )
        if latest:
            findings.proved.append(
                f"Nothing has been changed, removed or added up to checkpoint {latest['number']}, "
                f"of {moment(latest['at'])}."
            )
            anchors.check_key(self._handovers.latest_key or latest["key"], findings, self._handovers)
        elif anchors.public_key:
            raise Tampered("it has no checkpoint, so nothing in it is signed with the public key that you gave")
        if kept:
            if not latest or latest["number"] < kept["number"]:
                raise Tampered(f"its end has been cut off: checkpoint {kept['number']}, which you gave, is not in it")
            if await find_checkpoint(self._store, kept["number"]) != kept:
                raise Tampered(f"it has been rewritten: its checkpoint {kept['number']} is not the one that you gave")
            findings.proved.append(
                f"It holds your checkpoint {kept['number']}, and so all it held at {moment(kept['at'])}."
            )
        if receipt := anchors.receipt:
            receipt.check(await row_at(self._store, receipt.run, receipt.seq), findings)
        if self._uncovered:
            findings.unproved.append(f"No checkpoint covers the last {counted(self._uncovered, 'event')} yet.")
        if self._unsigned_erasures:
            erasures = counted(self._unsigned_erasures, "erasure")
            findings.unproved.append(f"Who made {erasures} among them: anyone who can write to the store could have.")
        if not kept:
            findings.unproved.append(
                "That its end was not cut off, or all of it signed anew by whoever holds the key. "
                "Give --checkpoint, with one that was kept elsewhere."
            )
        elif latest != kept:
            findings.unproved.append(f"That nothing was cut off or signed anew after checkpoint {kept['number']}.")
        return findings
