"""Placing, releasing and listing legal holds."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Self, cast

from pydantic import BeforeValidator, Field, model_validator

from agentlog import limits
from agentlog.audit.reasons import Reason, recorded_reason
from agentlog.catalog.fields import Definition
from agentlog.catalog.state import CatalogState
from agentlog.errors import UserError
from agentlog.log.event import iso
from agentlog.log.events import Json
from agentlog.log.events.audit import HOLD_PLACED, HOLD_RELEASED, HOLDS, HoldFacts, Reasoned
from agentlog.log.holds import Placement, holds_in_force, subject_named
from agentlog.log.keys import Keys
from agentlog.log.runs import find_run, last_turn
from agentlog.log.store import Store
from agentlog.log.subjects import checked_subject

Id = Annotated[str, Field(min_length=1, max_length=limits.FILTER_CHARS)]


class HoldRequest(Definition):
    """One run, conversation, company or subject. Beside a subject, `app` or `company` says whose it is."""

    run: Id | None = None
    conversation: Id | None = None
    subject: Annotated[str, BeforeValidator(checked_subject)] | None = None
    app: Id | None = None
    company: Id | None = None
    reason: Reason | None = None

    @model_validator(mode="after")
    def _names_one_thing(self) -> Self:
        if [self.run, self.conversation, self.subject or self.company].count(None) != 2:
            raise ValueError("give one of run, conversation, subject and company")
        if self.app and (self.company or not self.subject):
            raise ValueError("app goes only with subject, in place of company")
        return self


class Holds:
    """Its methods give the holds that they changed, as `hold_json` does. They raise `UserError`."""

    def __init__(self, store: Store, keys: Keys, catalog: CatalogState, actor: str) -> None:
        self._store, self._keys, self._catalog, self._actor = store, keys, catalog, actor

    async def place(self, request: HoldRequest) -> list[Json]:
        if not request.reason:
            raise UserError("reason: is required for a hold")
        if request.run and (run := await find_run(self._store, request.run)) and run.erased:
            raise UserError(f"run {run.id} has been erased")
        return await self._change(request, place=True)

    async def release(self, request: HoldRequest) -> list[Json]:
        return await self._change(request, place=False)

    async def _change(self, request: HoldRequest, *, place: bool) -> list[Json]:
        in_force = await holds_in_force(self._store)

        def is_changed(hold: HoldFacts) -> bool:
            old = in_force.get((hold["hold"], hold["target"]))
            if old is None:
                return place
            return not place or ("root" in hold and "root" not in old.envelope)  # it now reaches later apps

        holds = list(filter(is_changed, await self._named(request)))
        if not holds:
            state = "is held already" if place else "has no hold of its own"
            raise UserError(f"that {state}; `agentlog hold` lists the holds")
        type, reason = HOLD_PLACED if place else HOLD_RELEASED, recorded_reason(request.reason, request.subject)
        events = [await self._store.record(HOLDS, type, hold, reason) for hold in holds]
        return [hold_json(event, request.subject) for event in events]

    async def _named(self, request: HoldRequest) -> list[HoldFacts]:
        actor, catalog = self._actor, self._catalog
        if request.run:
            if not (run := await find_run(self._store, request.run)):
                raise UserError(f"there is no run {request.run}")
            return [HoldFacts(actor=actor, hold="run", target=run.id, conversation=run.conversation, turn=run.turn)]
        if request.conversation:
            if not await last_turn(self._store, request.conversation):
                raise UserError(f"there is no conversation {request.conversation}")
            return [HoldFacts(actor=actor, hold="conversation", target=request.conversation)]
        if request.company and request.company not in catalog.companies:
            raise UserError(f"there is no company {request.company!r}")
        if not request.subject:
            return [HoldFacts(actor=actor, hold="company", target=request.company or "")]
        return self._on_subject(request.subject, request.app, request.company)

    def _on_subject(self, subject: str, app: str | None, company: str | None) -> list[HoldFacts]:
        """One hold for each app, since each has its own digest of the subject."""
        root = self._keys.subject_root(subject)
        shared = HoldFacts(actor=self._actor, hold="subject", target=self._keys.subject_in(None, root))
        if not app:
            shared["root"] = root
        if company:
            shared["company"] = company
        holds: list[HoldFacts] = [
            {**shared, "target": self._keys.subject_in(one.id, root), "app": one.id}
            for one in self._catalog.apps.values()
            if app in (None, one.id) and company in (None, one.company)
        ]
        if not (app or company):
            holds.append(shared)  # for the operator's own callers
        if not holds:
            raise UserError(f"there is no app {app!r}" if app else "that company has no apps")
        return holds


def hold_json(event: Placement, subject: str | None) -> Json:
    facts = event.envelope
    shown: Json = {"hold": facts["hold"], "target": facts["target"]}
    if facts["hold"] == "subject":
        shown |= {"subject": subject, "app": facts.get("app")}
    return shown | {"reason": event.payload.get("reason"), "actor": facts["actor"], "at": iso(event.at)}


async def list_holds(store: Store) -> list[Json]:
    return [
        hold_json(event, await subject_named(store, target) if kind == "subject" else None)
        for (kind, target), event in (await holds_in_force(store)).items()
    ]


class HoldsInForce(Definition):
    seq: int  # of their stream when they were listed
    holds: list[tuple[Json, Json]]  # the envelope and the payload that placed each


async def snapshot_holds(store: Store) -> HoldsInForce:
    last = await store.last(HOLDS)
    holds = [(dict(hold.envelope), dict(hold.payload)) for hold in (await holds_in_force(store)).values()]
    return HoldsInForce(seq=last.seq if last else 0, holds=holds)


async def repeat_holds(store: Store, later: HoldsInForce, actor: str) -> None:
    """Give a backup the holds that a later copy of its log has, and no others."""
    if later.seq <= (await snapshot_holds(store)).seq:
        return
    own = await holds_in_force(store)
    for facts, reason in later.holds:
        old = own.pop((facts["hold"], facts["target"]), None)
        if not old or old.envelope.get("root") != facts.get("root"):
            await store.record(HOLDS, HOLD_PLACED, cast(HoldFacts, facts), cast(Reasoned, reason))
    for released in own.values():
        await store.record(HOLDS, HOLD_RELEASED, released.envelope | {"actor": actor}, Reasoned())


@asynccontextmanager
async def holds_lifted(store: Store, actor: str) -> AsyncIterator[None]:
    """For a store that nobody is serving. Every hold is released, and then placed again."""
    holds = (await holds_in_force(store)).values()
    for hold in holds:
        hold.envelope["actor"] = actor
        await store.record(HOLDS, HOLD_RELEASED, hold.envelope, Reasoned())
    yield
    for hold in holds:
        await store.record(HOLDS, HOLD_PLACED, hold.envelope, hold.payload)
