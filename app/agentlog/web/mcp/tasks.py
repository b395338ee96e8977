"""The tasks extension. A task is a run, so it is stored nowhere else and any node can answer for it.

A finished task never changes, but a paused run may go on. So a pause completes the task with the result that a call
would have had, and repeating the call makes the run's next task, whose id also says where that one begins.
"""

import re

from agentlog.catalog.entries import App
from agentlog.engine.admission import Admitted
from agentlog.log.event import AnyEvent, iso
from agentlog.log.events import Json
from agentlog.log.events.runs import RUN_ACCEPTED, RUN_RESUMED, RUN_STOPPED
from agentlog.log.runs import halts
from agentlog.projections.partner import awaits_approval
from agentlog.projections.record import reaches_the_caller
from agentlog.web.mcp.cursors import Cursor
from agentlog.web.mcp.delivery import StatelessDelivery
from agentlog.web.mcp.rpc import INVALID_PARAMS, RpcError
from agentlog.web.service import Service

POLL_MS = 1000
_ID = re.compile(r"([0-9a-f]{32})(?:\.([1-9][0-9]{0,8}))?")


class Tasks:
    def __init__(self, service: Service) -> None:
        self._service, self._runtime, self._store = service, service.runtime, service.runtime.store

    @property
    def _ttl_ms(self) -> int | None:
        days = self._runtime.catalog.retention_days
        return int(days * 86_400_000) if days else None

    def created(self, admitted: Admitted) -> Json:
        """It says `working` even of a run that is over, since only `tasks/get` can carry a result."""
        first = admitted.events[0]
        return self._task(first, admitted.start, first, "working")

    async def get(self, app: App, task_id: object) -> Json:
        accepted, start = await self._find(app, task_id)
        last = await self._store.last(accepted.stream)
        if not any(map(reaches_the_caller, await halts(self._store, accepted.stream, start))):
            return self._task(accepted, start, last or accepted, "working")
        delivery = StatelessDelivery(self._runtime, app, Cursor(accepted.stream, start, 0, None), streaming=False)
        while not delivery.done:
            delivery.take(await self._store.next(accepted.stream, delivery.seq))
        result, record = delivery.result(), delivery.record
        if record.status == "cancelled":
            return self._task(accepted, start, record.last, "cancelled") | {"_meta": result["_meta"]}
        return self._task(accepted, start, record.last, "completed") | {"result": result}

    async def update(self, app: App, task_id: object) -> Json:
        """No task asks for input, and the extension says to ignore answers that were not asked for."""
        await self._find(app, task_id)
        return {}

    async def cancel(self, app: App, task_id: object) -> Json:
        accepted, _ = await self._find(app, task_id)
        await self._service.operations(f"app {app.id}").cancel(accepted.stream)
        return {}

    async def _find(self, app: App, task_id: object) -> tuple[AnyEvent, int]:
        """The run's first event, and the `seq` after which the task begins. Unknown and foreign are refused alike."""
        if isinstance(task_id, str) and (parts := _ID.fullmatch(task_id)):
            run_id, start = parts[1], int(parts[2] or 0)
            first = await self._store.read(run_id, 0, 1)
            mine = first and RUN_ACCEPTED.matches(first[0]) and first[0].envelope["owner"] == app.id
            if mine and (not start or any(map(_may_end_a_pause, await self._store.read(run_id, start - 1, 1)))):
                return first[0], start
        raise RpcError(INVALID_PARAMS, "Task not found.")

    def _task(self, accepted: AnyEvent, start: int, last: AnyEvent, status: str) -> Json:
        return {
            "taskId": f"{accepted.stream}.{start}" if start else accepted.stream,
            "status": status,
            **({"statusMessage": "Waiting for approval."} if status == "working" and awaits_approval(last) else {}),
            "createdAt": iso(accepted.at),
            "lastUpdatedAt": iso(last.at),
            "ttlMs": self._ttl_ms,
            "pollIntervalMs": POLL_MS,
        }


def _may_end_a_pause(event: AnyEvent) -> bool:
    return event.type in (RUN_RESUMED.name, RUN_STOPPED.name)
