"""Which calls need a person's approval, and asking for one. `engine.decisions` takes the answer."""

import asyncio
from collections.abc import Iterable
from weakref import WeakValueDictionary

from agentlog import limits
from agentlog.catalog.agents import AnyAgent
from agentlog.catalog.catalog import Catalog
from agentlog.catalog.entries import SkillVersion
from agentlog.engine.journal import Journal
from agentlog.engine.live import LiveJournal
from agentlog.engine.steps import Stopped
from agentlog.hubs.arguments import ArgumentChecker
from agentlog.log.decisions import count_approvals
from agentlog.log.event import SECOND, now
from agentlog.log.events import Json, Nothing
from agentlog.log.events.decisions import APPROVAL_REQUESTED, ApprovalTerms
from agentlog.log.events.runs import Wait
from agentlog.outbound.calls import CallFailed


class Approvals:
    def __init__(self, catalog: Catalog, seconds: float) -> None:
        self._catalog, self._seconds = catalog, seconds
        self._counting: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    def is_needed(self, agent: AnyAgent, pinned: Iterable[SkillVersion], call: Json, checker: ArgumentChecker) -> bool:
        """The strictest wins, of the skills that the run pinned for the agent and of those that the agent has now."""
        catalog = self._catalog
        skill_ids = {*agent.skills, *catalog.agents.get(agent.id, agent).skills}
        skills = (*pinned, *filter(None, map(catalog.in_force, skill_ids)))
        rules = (t.approval for skill in skills for t in skill.tools if (t.hub, t.name) == (call["hub"], call["name"]))
        return any(
            rule == "always" or any(checker.problems(schema, call["arguments"]) for schema in rule.schemas())
            for rule in rules
            if rule
        )

    async def request(self, journal: Journal, step: str, seconds: float) -> Wait:
        """Open an approval for a step that has just started. Raises `CallFailed` if its app has too many open."""
        assert isinstance(journal, LiveJournal)
        record = journal.record
        app = record.origin.app or record.origin.owner
        known = self._catalog.apps.get(app)
        most = known.limits.waiting_approvals if known else limits.WAITING_APPROVALS
        async with self._counting.setdefault(app, asyncio.Lock()):  # until the commit, which the next count then sees
            if await count_approvals(self._catalog.store, app, now()) >= most:
                raise CallFailed("it needs a person's approval, and too many approvals are waiting already")
            if record.stopped:
                raise Stopped
            until = now() + round(min(seconds or self._seconds, limits.APPROVAL_SECONDS) * SECOND)
            terms = ApprovalTerms(step=step, request=record.steps[step][-1].started.seq, app=app, until=until)
            journal.append(APPROVAL_REQUESTED, terms, Nothing())
            await journal.appender.durable()
        return Wait(wait="approval", until=until)
