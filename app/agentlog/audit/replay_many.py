"""Replaying many runs of a log. A run that cannot be replayed gets a verdict too, and the others go on."""

from functools import partial

from agentlog.audit.abridging import Abridger
from agentlog.audit.chain import Tampered
from agentlog.audit.intact import IntactRecords
from agentlog.audit.redefinition import concerns, redefined
from agentlog.audit.replay import Redefinition, Replay, replay, replayable
from agentlog.catalog.config import Config
from agentlog.catalog.functions import NotLoaded
from agentlog.log.runs import RunRow
from agentlog.log.store import Store
from agentlog.projections.record import Record


class Replayer:
    """Give it the newest runs first."""

    def __init__(self, store: Store, config: Config | None) -> None:
        self._store, self._config = store, config
        self._records, self._abridger = IntactRecords(store), Abridger(store)
        self.has_used_config = False  # it defines something of a run so far

    async def replay(self, run: RunRow, *, with_diff: bool) -> Replay:
        """Without `with_diff`, a step that differs may have no `diff`."""
        try:
            record = await self._records.load(run)
        except Tampered as fault:
            return Replay(run.id, "altered", f"It does not verify: {fault}.")
        redefine = self._redefinition(record)
        try:
            outcome = await replay(await replayable(self._store, record, redefine, self._abridger), redefine)
            if with_diff and outcome.verdict == "diverged" and not outcome.diff:
                return await replay(await replayable(self._store, record, redefine), redefine)
        except NotLoaded as error:
            return Replay(run.id, "not_loaded", str(error))
        return outcome

    def _redefinition(self, record: Record) -> Redefinition | None:
        """A fork was made to differ from the definitions, so it keeps its own, and takes only the file's code."""
        if not self._config or record.erased or record.origin.kind == "fork":
            return None
        self.has_used_config = self.has_used_config or concerns(self._config, record)
        return partial(redefined, self._config)
