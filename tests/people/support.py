"""People, as a config file names them and as they call the server."""

from tests.hubs.support import calls, desk
from tests.support.admin import Admin
from tests.support.waiting import until

SMALL = {"unless": {"properties": {"amount": {"maximum": 100}}}}
PEOPLE = [
    {"name": name, "role": role, "token": f"{name}-own-token"}
    for name, role in (("ada", "admin"), ("olga", "operator"), ("omar", "operator"), ("uma", "user"))
]


def bearer(name):
    return {"Authorization": f"Bearer {name}-own-token"}


async def sign_in(server, token):
    """The headers of a browser that has signed in to the console."""
    async with server.http.post(f"{server.url}/console/sign-in", data={"token": token}, allow_redirects=False) as page:
        return {"Cookie": page.headers["Set-Cookie"].split(";")[0]}


async def status_of(server, path, headers):
    async with server.http.get(server.url + path, headers=headers, allow_redirects=False) as response:
        return response.status


def as_person(server, name):
    return Admin(server, f"{name}-own-token")


def guarded_desk(model, hub, approval=SMALL, **sections):
    """The config of `desk`, in which a refund needs approval."""
    tools = [{"hub": "pos", "name": "look", "risk": "read"}, {"hub": "pos", "name": "refund", "approval": approval}]
    return desk(model, hub.url, tools=tools, people=PEOPLE, **sections)


def refunds(*amounts):
    return calls(*(("refund", {"order": "7", "amount": amount}) for amount in amounts))


def refunded(hub):
    return [arguments["amount"] for arguments in hub.called("refund")]


async def waiting(server, count=1):
    """The approvals, once that many are waiting."""

    async def listed():
        found = (await as_person(server, "olga").get("approvals"))["approvals"]
        return len(found) == count and [found]

    return (await until(listed))[0]


async def decide(server, approval, decision="approve", name="olga", reason=""):
    body = {"decision": decision, "reason": reason}
    return await as_person(server, name).send("POST", f"approvals/{approval['id']}", body)


async def reaching(server, run_id, status):
    async def record():
        found = await server.record(run_id)
        return found.status == status and found

    return await until(record)
