"""What an erasure would take, and what it would leave."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Literal, Self

from pydantic import model_validator

from agentlog.audit.erasure_forks import forks_holding
from agentlog.audit.erasure_in_use import TurnsInUse
from agentlog.audit.erasure_later_turns import Finder, LaterTurn, Repetitions, affected_turns
from agentlog.audit.filters import Filters
from agentlog.audit.reasons import Reason
from agentlog.errors import UserError
from agentlog.log.events import Json
from agentlog.log.evidence import kept_forks, turns
from agentlog.log.holds import has_holds, is_held
from agentlog.log.origin import FORK_OWNER
from agentlog.log.runs import RunRow, find_run, last_turn
from agentlog.log.store import Store


class Scope(Filters):
    """What to erase: one run, the imported history, or the runs that match the filters."""

    run: str | None = None
    imported_history: Literal[True] | None = None  # the records that `--history` found in its files
    reason: Reason | None = None
    previewed: str | None = None  # the `digest` of a plan: only those very runs are to be erased

    @model_validator(mode="after")
    def _names_one_thing(self) -> Self:
        has_filters = any(getattr(self, name) not in (None, []) for name in Filters.model_fields)
        if (self.run is not None) + bool(self.imported_history) + has_filters != 1:
            raise ValueError("give run, imported_history or filters, such as conversation, company or subject")
        return self

    @property
    def takes_whole_conversations(self) -> bool:
        """All the turns of a conversation have the same app, company and subject."""
        return self.selection.keys() <= {"app", "company", "conversation", "subject"}

    @property
    def selection(self) -> Json:
        """The fields that choose its runs."""
        return self.model_dump(exclude_none=True, exclude={"reason", "previewed"})


class PlanChanged(UserError):
    def __init__(self) -> None:
        super().__init__("nothing was erased: the runs that match have changed since the preview")


@dataclass
class ErasurePlan:
    runs: int = 0  # forks too
    forks: list[str] = field(default_factory=list)  # they hold copies, so they go too
    # These are left, since they or a turn that remembers them are unfinished. A fork is erased when it ends.
    unfinished: list[str] = field(default_factory=list)
    held: list[str] = field(default_factory=list)  # these are left too
    apps: list[str] = field(default_factory=list)  # whose runs matched
    conversation: str | None = None  # of the one run that was named
    later_turns: list[LaterTurn] = field(default_factory=list)  # those that stay, and are affected
    digest: str = ""  # of the ids of the runs that go


async def plan_erasure(store: Store, scope: Scope, find: Finder, going: set[int] | None = None) -> ErasurePlan:
    """What erasing would do. Raises `UserError` if the scope names nothing, or one run that must stay for now.

    The position of each run that would go is added to `going`.
    """
    plan, ids, in_use = ErasurePlan(), sha256(), TurnsInUse(store)
    if scope.run is not None:
        run = await find_run(store, scope.run)
        if not run:
            raise UserError(f"there is no run {scope.run}")
        if run.is_unfinished:
            raise UserError(f"run {run.id} is {run.status}: cancel it, or wait for its end")
        if not await is_held(store, run.id):
            if not run.erased and (user := await in_use.user_of(run)):
                raise UserError(f"the unfinished run {user} remembers run {run.id}: cancel it, or wait for its end")
            plan.conversation = run.conversation
    elif scope.conversation is not None and not await turns(store, scope.conversation):
        raise UserError(f"there is no conversation {scope.conversation}")
    may_be_held, has_forks = await has_holds(store), bool(await kept_forks(store))
    apps: set[str] = set()
    matched_forks: set[int] = set()  # by position
    sources: set[int] = set()  # the positions of the runs whose text goes, and which a fork may have copied
    to_erase: dict[str, set[int]] = {}  # the turns to erase, of each conversation that may keep later ones
    going, repetitions = set() if going is None else going, Repetitions(store)
    takes_whole_apps = scope.selection.keys() <= {"app", "company"}  # then a chat that repeats a run goes too
    may_split = not scope.takes_whole_conversations
    split: set[str] = set()  # those with an unfinished turn, which is met before their earlier ones

    async def count(run: RunRow) -> bool:
        """Enter the run in the plan. Returns whether its text is to go, or has gone."""
        if run.erased:
            return True
        if may_be_held and await is_held(store, run.id):
            plan.held.append(run.id)
            return False
        if await in_use.user_of(run):
            plan.unfinished.append(run.id)
            return False
        if run.is_unfinished:
            plan.unfinished.append(run.id)
            split.add(run.conversation)
        else:
            plan.runs += 1
            ids.update(run.id.encode())
            going.add(run.position)
            if not takes_whole_apps:
                await repetitions.look_for(run)
            may_keep_turns = may_split or run.conversation in split
            if may_keep_turns and (last := await last_turn(store, run.conversation)) and last.turn > 1:
                to_erase.setdefault(run.conversation, set()).add(run.turn)
        return True

    async for run in runs_in(store, scope, find):
        apps.add(run.owner)
        if run.owner == FORK_OWNER:
            matched_forks.add(run.position)
        if await count(run) and has_forks:
            sources.add(run.position)
    async for fork in forks_holding(store, lambda run: run.position in sources):
        if fork.position not in matched_forks and await count(fork) and not fork.is_unfinished:
            plan.forks.append(fork.id)
    plan.later_turns = await repetitions.found(find, going)
    for conversation, numbers in to_erase.items():
        plan.later_turns += await affected_turns(store, await turns(store, conversation), numbers)
    plan.apps, plan.digest = sorted(apps - {FORK_OWNER}), ids.hexdigest()
    return plan


async def runs_in(store: Store, scope: Scope, find: Finder) -> AsyncIterator[RunRow]:
    """Those that the scope itself names, erased or not."""
    if scope.run is not None:
        if run := await find_run(store, scope.run):
            yield run
    elif not scope.imported_history:
        async for run in find(scope.checked()):
            yield run
