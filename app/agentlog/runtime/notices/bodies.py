"""What a notice says: ids and statuses, and nothing that a user or a model wrote."""

import orjson

from agentlog.engine.records import load_record
from agentlog.log.event import AnyEvent, iso
from agentlog.log.events import Json
from agentlog.log.events.audit import CHECKPOINT_SIGNED
from agentlog.log.events.decisions import APPROVAL_REQUESTED
from agentlog.log.events.hubs import GRANT_CHANGED
from agentlog.log.events.runs import RUN_PAUSED
from agentlog.log.store import Store


def notice_id(event: AnyEvent) -> str:
    return f"msg_{event.hash.hex()[:32]}"


async def notice_body(store: Store, event: AnyEvent) -> bytes:
    kind, data = await _describe(store, event)
    return orjson.dumps({"type": kind, "timestamp": iso(event.at), "data": data})


async def _describe(store: Store, event: AnyEvent) -> tuple[str, Json]:
    facts: Json = event.envelope
    if event.type == CHECKPOINT_SIGNED.name:
        return "checkpoint.signed", facts
    if event.type == GRANT_CHANGED.name:
        expires_at = iso(facts["expires_at"]) if "expires_at" in facts else None
        grant = {"appId": facts["id"], "mcpHubId": facts["hub"], "status": facts["status"], "reason": facts["reason"]}
        return "authorization.changed", grant | {"expiresAt": expires_at}
    if event.type == APPROVAL_REQUESTED.name:
        approval = {"appId": facts["app"], "runId": event.stream, "request": facts["request"]}
        return "approval.requested", approval | {"expiresAt": iso(facts["until"])}
    (accepted,) = await store.read(event.stream, limit=1)
    run = {
        "appId": accepted.envelope["owner"],
        "runId": event.stream,
        "conversationId": accepted.envelope["conversation"],
        "requestId": accepted.content.get("request_id") if accepted.content else None,
    }
    if event.type == RUN_PAUSED.name:
        return "run.waiting", run | {"status": "WAITING", "waitingFor": facts["wait"], "until": iso(facts["until"])}
    if "code" in facts and (record := await load_record(store, event.stream)):
        run["sideEffects"] = record.side_effects
    return "run.ended", run | {"status": facts["status"].upper(), "errorCode": facts.get("code")}
