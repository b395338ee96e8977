"""The playground: talk to an agent or a team, and watch it work. Each conversation is a session of the team API."""

import secrets

from aiohttp import web

from app.catalog.problems import Invalid
from app.engine.team.starting import RunRequest
from app.errors import Refused
from app.log.events import Json
from app.web.access import Role
from app.web.console.door import Page
from app.web.console.run import shown, turns_before, visible_record
from app.web.console.visit import Visit, redirect
from app.web.team import teams_of


async def playground(visit: Visit, status: int = 200, problems: dict[str, str] | None = None) -> web.Response:
    context: Json = {"run": None, "follow": None, "session": None}
    if visit.asked("run"):
        record = await visible_record(visit, visit.asked("run"))
        session = record.accepted.content and record.accepted.content.get("session_id")
        context = shown(record) | {"earlier": await turns_before(visit, record), "session": session}
    context |= {"agent": visit.form.get("agent") or visit.asked("agent"), "problems": problems or {}}
    return visit.page("playground", status, **context, request_id=secrets.token_hex(8))


async def send(visit: Visit) -> web.Response:
    """The form carries a request id, so sending it twice starts one run."""
    form, agent = visit.form, visit.form.get("agent", "")
    request_id, name = form.get("request_id", "")[:32] or secrets.token_hex(8), visit.agent_name(agent)
    is_team = agent in visit.service.engine.catalog.teams
    asked: Json = {"team": name} if is_team else {"agents": [name], "strategy": "broadcast", "rounds": 1}
    asked |= {"prompt": form.get("message"), "session_id": form.get("session") or f"playground-{request_id}"}
    try:
        admitted = await teams_of(visit.service).start(visit.caller.name, RunRequest.read(asked), request_id)
    except Invalid as error:
        path, message = error.problems[0]
        return await playground(visit, 400, {"agent": message} if path else {"message": "write a message first"})
    except Refused as refusal:
        return await playground(
            visit, refusal.http_status or 400, {"message": refusal.code.description.removesuffix(".")}
        )
    return redirect("/playground", run=admitted.run_id, agent=agent)


PAGES: list[Page] = [("GET", "/playground", playground, Role.user), ("POST", "/playground", send, Role.user)]
