"""The one sender of notices. Each receiver has a task of its own, so a slow one delays no other."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from itertools import groupby

from agentlog import limits
from agentlog.background import Background, every
from agentlog.catalog.catalog import Catalog
from agentlog.catalog.config import Server
from agentlog.errors import Unavailable
from agentlog.log import outbox
from agentlog.log.event import SECOND, now
from agentlog.log.marks import Bookmark, read_mark, set_mark
from agentlog.log.outbox import OwedNotice
from agentlog.outbound.addresses import open_address
from agentlog.outbound.calls import CallFailed
from agentlog.outbound.http import Http
from agentlog.outbound.webhooks import Declined, send_notice
from agentlog.runtime.notices.bodies import notice_body, notice_id
from agentlog.runtime.notices.receivers import Address, Receivers

logger = logging.getLogger(__name__)

MARK = "notices"
ROUND_SECONDS = 1.0
STRIDE = 8192  # positions that are read at once
GONE = 2**62  # as the end of a receiver's backoff: it answered 410


class Notices:
    def __init__(self, catalog: Catalog, http: Http, server: Callable[[], Server]) -> None:
        self._catalog, self._store, self._http = catalog, catalog.store, http
        self.receivers = Receivers(catalog, server)
        self._bookmark = Bookmark(self._store, MARK)
        self._busy: set[str] = set()

    async def keep_sending(self) -> None:
        tasks = Background()

        async def send_due() -> None:
            await self._queue_new()
            due = set(await outbox.receivers_due(self._store, now())) - self._busy
            if due and await self._bookmark.is_ours():
                self._busy |= due
                for receiver in due:
                    tasks.spawn(self._serve(receiver))

        try:
            await every(ROUND_SECONDS, send_due)()
        finally:
            await tasks.close()
            self._busy.clear()

    async def begin(self) -> None:
        """On a store that has never been followed, take up what is owed, and follow from here."""
        if await read_mark(self._store, MARK) is None:
            await outbox.add_notices(self._store, await self.receivers.owed_by_format_1())
            await self._bookmark.unread(0)

    async def _queue_new(self) -> None:
        await self.begin()
        while True:
            after, until = await self._bookmark.unread(STRIDE)
            if after >= until or not await self._bookmark.is_ours():
                return
            await self._catalog.catch_up()  # another node may have added a receiver before these events
            found = await outbox.events_between(self._store, self.receivers.wanted_types(), after, until)
            owed = [OwedNotice(each.position, to) for each in found if (to := self.receivers.receiver_of(each))]
            await outbox.add_notices(self._store, owed)
            await self._bookmark.move(until)
            if until - after < STRIDE:
                return

    async def _serve(self, receiver: str) -> None:
        try:
            with suppress(Unavailable):  # the next round tries again
                while await self._send_some(receiver) and await self._bookmark.is_ours():
                    pass
        finally:
            self._busy.discard(receiver)

    async def _send_some(self, receiver: str) -> bool:
        """False if there is nothing more to send now. An attempt is counted first, so a crash cannot make a flood."""
        store, address = self._store, await self.receivers.address(receiver)
        silent_until = address and await read_mark(store, self._backoff_mark(receiver, address))
        if address is None or silent_until == GONE:
            await outbox.remove_receiver(store, receiver)
            return False
        if now() < (silent_until or 0):
            return False
        due, waits = await outbox.notices_due(store, receiver, now(), limits.NOTICES_AT_ONCE), limits.NOTICE_WAITS
        for attempts, alike in groupby(due, lambda notice: min(notice.attempts, len(waits) - 1)):
            await outbox.count_attempt(store, [each.position for each in alike], now() + int(waits[attempts] * SECOND))
        failures = await asyncio.gather(*(self._attempt(notice, address) for notice in due))
        failed = [(notice, failure) for notice, failure in zip(due, failures, strict=True) if failure]
        again = {notice.position for notice, _ in failed if notice.attempts < len(waits)}
        if failed:
            lost = len(failed) - len(again)
            logger.warning(
                "%d notices did not reach %s, and %d are given up: %s", len(failed), receiver, lost, failed[0][1]
            )
            await self._back_off(receiver, address, [failure for _, failure in failed if isinstance(failure, Declined)])
        await outbox.remove_notices(store, {notice.position for notice in due} - again)
        return bool(due)

    async def _attempt(self, notice: OwedNotice, address: Address) -> CallFailed | None:
        if not address.secret:
            return CallFailed("there is no secret to sign them with")
        event = await outbox.event_at(self._store, notice.position)
        body = await notice_body(self._store, event)
        try:
            opened = await open_address(self._catalog.vault, address.url, f"receiver {notice.receiver!r}")
            await send_notice(self._http.session(address.trusted), opened.url, address.secret, notice_id(event), body)
        except CallFailed as failure:
            return failure
        return None

    async def _back_off(self, receiver: str, address: Address, answers: list[Declined]) -> None:
        if any(answer.status == 410 for answer in answers):
            logger.warning("%s answered 410, and gets no more notices until its address or secret changes", receiver)
            await set_mark(self._store, self._backoff_mark(receiver, address), GONE)
        elif wait := max((answer.wait or 0 for answer in answers), default=0):
            until = now() + int(min(wait, limits.NOTICE_HOLD_SECONDS) * SECOND)
            await set_mark(self._store, self._backoff_mark(receiver, address), until)

    def _backoff_mark(self, receiver: str, address: Address) -> str:
        """The name of the mark that says until when this address is sent nothing."""
        return f"{MARK}/hold/" + self._catalog.keys.digest("notice", f"{receiver} {address.url} {address.secret}")
