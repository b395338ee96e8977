"""Makes the folder format1 beside this file, with the code of the release that wrote format 1:

    git worktree add ../released 1027355
    python tests/upgrade/make_format1.py ../released

Everything imported from `app` and `tests` is the release's. The folder is checked in, and is made again only to add
a case. Its keys and tokens protect nothing.

| File             | Holds |
| stores.tar.xz    | `data`, a folder as SIGKILL left it; `backup`, taken of it; `postgres`, the released schema |
| manifest.json.xz | What callers were given, what the stand-ins received, and what the release showed of the store |
| exports/         | Some runs, by their names in the manifest |
| the others       | The config, master key, history file and kept checkpoint of the server |
"""

# ruff: noqa: E402

import sys

sys.path.insert(0, sys.argv[1])
sys.dont_write_bytecode = True

import asyncio
import base64
import importlib
import io
import lzma
import re
import shutil
import tarfile
import tempfile
import time
from collections import Counter
from hashlib import sha256
from pathlib import Path
from unittest.mock import patch

import aiohttp
import orjson
import yaml
from app.log.event import HOUR, EventType, now
from app.log.location import Location
from stand_ins import ADDRESS, HISTORY, MODEL_KEY, standing_in

from tests.audit.support import cli
from tests.hubs.support import authorize, new_browser
from tests.support.admin import TOKENS, Admin
from tests.support.partner import frames, next_frame, result_of
from tests.support.servers import Process, Served, offering
from tests.support.waiting import until
from tests.team.support import Api

RELEASE = Path(sys.argv[1]).resolve()
OUT = Path(__file__).resolve().with_name("format1")
KEY = base64.urlsafe_b64encode(b"a throwaway key for the format 1").decode()
EXPORTED = ("debate", "supervisor", "tool loop", "fallback in a tool loop", "turn 4", "after an erased turn", "fork")
TRIO = ["writer", "critic", "judge"]


def model(name, **fields):
    return {"name": name, "kind": "openai", "base_url": f"{ADDRESS}/models/{name}", **fields}


def skill(name, hub):
    tools = [{"hub": hub, "name": "look", "risk": "read"}, {"hub": hub, "name": "refund"}]
    return {"id": name, "published": True, "instructions": "Look an order up before you refund it.", "tools": tools}


def config():
    extra = {"top_p": 0.9, "stream_options": None, "metadata": {"desk": ["a", 1, True]}}
    made = offering(
        model(
            "writer",
            role="drafts answers",
            system_prompt="You write plainly.\nNever guess.",
            skills=["basic", "house-style"],
            capabilities=["sql"],
            temperature=0.2,
            max_tokens=300,
            price={"input": 1.5, "output": 6},
        ),
        model("critic", kind="deepseek", role="looks for mistakes", description="Sceptical.", max_tokens=200),
        model("judge", model="judge-1", system_prompt="You decide.", extra_body=extra),
        model("supervisor", model="lead-1"),
        model("chat", system_prompt="You remember what you are told."),
        model("cached", cache=True),
        model("slow", timeout=0.3),
        model("broken"),
        model("clerk", kind="deepseek", system_prompt="You work at the desk.", skills=["desk", "house-style"]),
        model("teller", skills=["banking"]),
        model("packer", skills=["packing"]),
        {"name": "spare", "kind": "fallback", "system_prompt": "Stand by.", "backends": [model("broken"), model("b")]},
        {
            "name": "relief",
            "kind": "fallback",
            "skills": ["desk"],
            "backends": [model("tiring", kind="deepseek"), model("fresh", system_prompt="You take over.")],
        },
        {"name": "mock", "message_template": "{name} heard: {msg}"},
        {"name": "echo", "kind": "echo"},
        {"name": "webhook", "kind": "http", "url": f"{ADDRESS}/webhook"},
        {"name": "program", "kind": "cli", "command": "echo", "args": ["printed:"]},
        teams=[
            {"name": "panel", "agents": TRIO, "strategy": "debate", "rounds": 1},
            {"name": "brief", "agents": ["chat"], "context": {"window": 2, "max_chars": 20}},
        ],
        hubs=[
            {"id": "pos", "url": f"{ADDRESS}/hubs/pos"},
            {"id": "depot", "url": f"{ADDRESS}/hubs/depot"},
            {"id": "bank", "url": f"{ADDRESS}/hubs/bank", "auth": "oauth", "client_id": "agentlog"},
        ],
        skills=[
            {"id": "house-style", "published": True, "instructions": "Use short sentences."},
            skill("desk", "pos"),
            skill("packing", "depot"),
            skill("banking", "bank"),
        ],
        server={"allowed_private_hosts": [ADDRESS.host]},
    )
    made["apps"][0]["callback_url"] = f"{ADDRESS}/notices"
    return orjson.loads(orjson.dumps(made))  # no shared parts, which YAML would write as aliases


def released_event_types():
    modules = [f"app.log.events.{file.stem}" for file in (RELEASE / "app/log/events").glob("[a-z]*.py")]
    values = [value for module in modules for value in vars(importlib.import_module(module)).values()]
    return {value.name for value in values if isinstance(value, EventType)}


async def output(where, *arguments):
    ran = await cli(where, *arguments)
    assert ran.status == 0, ran
    return ran


class Maker:
    def __init__(self, http, stand_ins, folder):
        self.http, self.stand_ins, self.folder = http, stand_ins, folder
        self.location = Location(folder / "data")
        self.runs = {}  # ids by name
        self.calls, self.posts, self.streams, self.unfinished = {}, {}, {}, {}
        self.connections = []

    # Servers and their callers

    async def serve(self, location):
        self.server = await Served(self.http, location).start(config(), tokens=TOKENS, history=HISTORY)
        await self.connect()

    async def spawn(self):
        flags = ["--history", HISTORY, *(f"--role={role.name}:{token}" for role, token in TOKENS)]
        self.server = Process(self.http, self.location)
        await self.server.start(config(), *flags, env={"PYTHONDONTWRITEBYTECODE": "1", "PYTHONSAFEPATH": "1"})
        await self.connect()

    async def connect(self):
        self.api, self.admin = Api(self.server, "admin-token"), Admin(self.server)
        self.partners = {app: await self.server.partner(app) for app in ("acme-server", "rival-server")}

    def request(self, name, agent, message, app="acme-server", after=None):
        arguments = {"agent": agent, "message": message, "request_id": name.replace(" ", "-")}
        if after:
            arguments["conversationId"] = self.calls[after]["result"]["structuredContent"]["conversationId"]
        self.calls[name] = {"app": app, "arguments": arguments}
        return self.partners[app].start(**arguments, token="progress")

    async def call(self, name, *args, ends="COMPLETED", **options):
        """A partner's call, with every frame of its stream."""
        async with self.request(name, *args, **options) as response:
            seen = [frame for frame in await frames(response) if frame.id]
        result = seen[-1].json["result"]
        facts = result["structuredContent"]
        assert ends in (facts["status"], facts.get("errorCode")), result
        self.runs[name] = facts["runId"]
        session = self.partners[self.calls[name]["app"]].headers["Mcp-Session-Id"]
        self.calls[name] |= {"result": result, "session": session, "frames": [[f.id, f.json] for f in seen]}

    async def begin_call(self, name, *args, **options):
        """A partner's call, of which only the first cursor is seen."""
        self.connections.append(response := await self.request(name, *args, **options))
        cursor, call = (await next_frame(response)).id, self.calls.pop(name)
        session = self.partners[call["app"]].headers["Mcp-Session-Id"]
        (run,) = (await output(self.server, "runs", "--request-id", name.replace(" ", "-"), "--json")).json["runs"]
        self.runs[name] = run["run_id"]
        return call | {"cursor": cursor, "session": session}

    async def post(self, name, prompt, status=200, **options):
        """A run of the team API."""
        body, key = {"type": "run", "prompt": prompt, **options}, name.replace(" ", "-")
        headers = {"Idempotency-Key": key} | ({"Prefer": "respond-async"} if status == 202 else {})
        answer = await self.api.send("POST", "/run", body, headers)
        assert answer.status == status, answer.body
        self.runs[name] = answer.body.get("meta", answer.body)["run_id"]
        if status != 202:
            self.posts[name] = {"key": key, "body": body, "status": status, "result": answer.body}
        return {"key": key, "body": body}

    async def fork(self, name, parent, **options):
        self.runs[name] = (await self.admin.send("POST", f"runs/{self.runs[parent]}/forks", options))[1]["run_id"]
        assert (await self.api.result(self.runs[name])).status == 200

    async def erase(self, name):
        assert (await self.admin.post("erasures", {"run": self.runs[name]}))["runs"] == 1

    async def authorize(self, app):
        needs = [
            need for tool in await self.partners[app].tools() for need in tool["_meta"]["authorizationRequirements"]
        ]
        status, page = await authorize(next(need["authorizationUrl"] for need in needs if not need["authorized"]))
        assert status == 200, page

    def hold(self, holds):
        self.stand_ins.holds, self.stand_ins.held = holds, []

    async def holding(self, count=1):
        await until(lambda: len(self.stand_ins.held) == count)

    # What happens to the store

    async def early_life(self):
        """Two hours ago, so that a session is old enough to record its use. Then it is restored from a backup."""
        first, real = Location(self.folder / "first"), time.time_ns
        first.data_dir.mkdir()
        (first.data_dir / "master.key").write_text(KEY + "\n")
        HISTORY.write_text('{"index": 41, "prompt": "From another program.", "final": "Imported."}\n')
        with patch("time.time_ns", lambda: real() - 2 * HOUR * 1000):
            await self.serve(first)
            await self.call("before the restore", "echo", "Hello.")
        await self.partners["acme-server"].tools()
        async with self.partners["rival-server"].request("DELETE") as response:
            assert response.ok
        await output(first, "backup", self.location.data_dir)
        await self.server.stop()
        shutil.copy(first.data_dir / "master.key", self.location.data_dir)

    async def strategies(self):
        pair = ["writer", "critic"]
        await self.post("broadcast", "Name a colour.", strategy="broadcast", agents=pair, rounds=2)
        await self.post("sequential", "Plan a launch.", strategy="sequential", agents=pair, order=[*pair, "writer"])
        await self.post("debate", 'Tea or "coffee"? {msg} \\ 茶\u2028', strategy="debate", agents=pair)
        hidden = {"hide_own": True, "max_chars": 30}
        await self.post("hidden debate", "Cats or dogs?", agents=pair, rounds=2, judge="critic", context=hidden)
        await self.post("consensus", "Pick a name.", strategy="consensus", agents=pair)
        await self.post("judged consensus", "Split the vote.", strategy="consensus", agents=pair)
        await self.post("relay", "Draft a notice.", strategy="relay", agents=pair)
        await self.post("supervisor", "Report on refunds.", agents=["supervisor", *pair])
        await self.post("other kinds", "Hi.", strategy="sequential", agents=["mock", "echo", "webhook", "program"])
        await self.post("timeout", "Hurry.", strategy="broadcast", agents=["echo", "slow", "broken"])
        await self.post("budget", "Argue.", 422, strategy="debate", agents=pair, budget={"max_calls": 2})
        await self.call("team", "panel", "May order 7 be refunded?")

    async def single_calls(self):
        await self.call("cache miss", "cached", "What time do you open?")
        await self.call("cache hit", "cached", "What time do you open?")
        self.stand_ins.busy = 1
        await self.call("retry", "writer", "Try again.")
        await self.call("fallback", "spare", "Anyone there?")

    async def tool_loops(self):
        await self.call("tool loop", "clerk", "Do: look 1, look lost; nonsense; refund 1, refund 2")
        await self.call("fallback in a tool loop", "relief", "Do: refund 3; look 3")
        await self.call("before drift", "packer", "Do: look 4")
        self.stand_ins.drifted = True
        await self.call("drift", "packer", "Do: refund 4", ends="SKILL_DRIFTED")
        for app, name in (("acme-server", "resumed"), ("rival-server", "paused")):
            await self.authorize(app)
            self.stand_ins.unauthorized = {f"{name}-2"}
            prompt = f"Do: refund {name}-1; refund {name}-2"
            await self.call(name, "teller", prompt, app, ends="authorization_required")
            self.stand_ins.unauthorized = set()
            if name == "resumed":
                await self.authorize(app)
                await self.call(name, "teller", prompt, app)

    async def conversations(self):
        await self.call("turn 1", "chat", "My name is Ann.")
        await self.call("turn 2", "chat", "Say something forbidden.", after="turn 1", ends="EXECUTION_FAILED")
        await self.call("turn 3", "chat", "I live in Leeds.", after="turn 1")
        await self.call("turn 4", "chat", "Who am I?", after="turn 1")
        await self.call("window 1", "brief", "This is the first of three messages.")
        await self.call("window 2", "brief", "This is the second of three messages.", after="window 1")
        await self.call("window 3", "brief", "This is the third of three messages.", after="window 1")
        await self.call("erased", "chat", "My secret is marzipan.")
        await self.erase("erased")
        await self.call("after an erased turn", "chat", "Start afresh.", after="erased")
        await self.call("second after an erased turn", "chat", "Go on.", after="erased")
        await self.call("erased later", "chat", "My secret is liquorice.")
        await self.call("quotes an erased turn", "chat", "Keep it.", after="erased later")
        await self.erase("erased later")
        await self.post("erased from history", "My secret is nougat.", agents=["echo"])
        await self.erase("erased from history")

    async def sessions(self):
        guest = model("guest", system_prompt="You are a guest.")
        assert (await self.api.register(guest, session_id="workshop")).status == 200
        for n, context in enumerate([{}, {}, {"window": 3, "max_chars": 12}], 1):
            options = {"agents": ["guest"], "session_id": "workshop", "context": context}
            await self.post(f"session {n}", f"Workshop question number {n}.", **options)
        await self.post("closed session", "Bye.", agents=["echo"], session_id="gone")
        assert (await self.api.send("DELETE", "/sessions/gone")).status == 200

    async def forks(self):
        await self.fork("fork", "turn 4", at="answer", system_prompt="You are forked.", model="other-1")
        await self.fork("fork with a result", "team", at="round/1/critic", result="Refunds end after 30 days.")
        await self.fork("fork of a tool loop", "before drift", at="answer/turn/2")

    async def cancellations(self):
        self.hold(lambda received: True)
        await self.post("cancelled", "Never mind.", 202, agents=["chat"])
        await self.holding()
        await self.api.send("POST", f"/runs/{self.runs['cancelled']}/cancel")
        await self.api.result(self.runs["cancelled"])

        await self.begin_call("cancelled elsewhere", "chat", "Wait for it.")
        self.connections.append(await self.partners["acme-server"].start("chat", "Wait for it.", "cancelled-elsewhere"))
        await self.holding(2)
        # Only a second node writes this event, and a SQLite store has one node.
        await self.server.engine.recovery.announce_cancellation(self.runs["cancelled elsewhere"], "by the caller")
        await result_of(self.connections[-1])
        self.hold(lambda received: False)

    async def administration(self):
        await self.admin.post("agents", model("keyed", api_key=MODEL_KEY))
        await self.post("stored key", "Open up.", agents=["keyed"])
        await self.admin.patch("skills/house-style", {"instructions": "Use very short sentences."})
        await self.admin.post("skills/house-style/publish")
        assert (await Api(self.server, "wrong").send("GET", "/runs")).status == 401
        async with new_browser() as browser:
            async with browser.post(f"{self.server.url}/console/sign-in", data={"token": "admin-token"}) as page:
                csrf = re.search(r'name="csrf" value="([^"]+)"', await page.text())[1]
            async with browser.post(f"{self.server.url}/console/sign-out", data={"csrf": csrf}) as page:
                assert page.ok
        with patch("app.engine.team.history.STRIDE", 2):  # or `history.passed` would take 20,000 events
            await self.call("passed by history", "mock", "Hello.")
            await self.api.get("/history")

    async def recovered_by_the_release(self):
        await self.spawn()
        self.hold(lambda received: received.by == "critic")
        await self.post("recovered", "Survive.", 202, strategy="sequential", agents=["writer", "critic"])
        await self.holding()
        await self.server.stop()
        self.hold(lambda received: False)
        await self.server.restart()
        assert (await self.api.result(self.runs["recovered"])).status == 200
        await self.server.stop(15)

    async def killed(self):
        await self.spawn()
        await self.call("killed turn 1", "chat", "Remember the number 12.")

        async def stall(name, holds, begin, *args, **options):
            self.hold(holds)
            self.unfinished[name] = await begin(name, *args, **options)
            await self.holding()

        def by(name, words=""):
            return lambda received: received.by == name and words.encode() in received.body

        pair, line = ["writer", "critic"], ["writer", "webhook", "critic"]
        await stall("killed debate", by("writer", "You are the judge"), self.post, "Rain or sun?", 202, agents=pair)
        await stall("killed team", by("critic"), self.post, "File it.", 202, strategy="sequential", agents=line)
        await stall("killed plan", by("writer"), self.post, "Report again.", 202, agents=["supervisor", *pair])
        await stall("killed tool loop", by("clerk", "refund 5: done"), self.begin_call, "clerk", "Do: refund 5; look 5")
        await stall("killed turn 2", by("chat"), self.begin_call, "chat", "Which number?", after="killed turn 1")
        await stall("killed read", by("pos"), self.begin_call, "clerk", "Do: look 6; refund 6")
        await stall("killed write", by("pos"), self.begin_call, "clerk", "Do: refund 7")
        await asyncio.sleep(3)  # for the last fragments, and the checkpoint over them
        await self.server.stop()
        self.hold(lambda received: False)
        for connection in self.connections:
            connection.close()

    # What the release makes of it

    async def shown(self, location):
        """The commands' view of each run and step."""
        traces, steps = {}, {}
        for name, run_id in self.runs.items():
            traces[name] = trace = (await output(location, "trace", run_id, "--json")).json
            names = () if trace["erased"] else dict.fromkeys(step["step"] for step in trace["steps"])
            steps[name] = {s: (await output(location, "trace", run_id, "--step", s, "--json")).json for s in names}
        listing = (await output(location, "runs", "-n", 500, "--json")).json
        assert {run["run_id"] for run in listing["runs"]} == set(self.runs.values())
        return {"traces": traces, "steps": steps, "listing": listing}

    async def sent(self, location, steps):
        """Give each request that a stand-in received to its attempt: by the recorded digest, or a tool's arguments."""
        left, sent = list(self.stand_ins.received), []
        for name, run_id in self.runs.items():
            record = await Served(self.http, location).record(run_id)
            for step in steps[name]:
                for attempt, shown in zip(record.steps[step], steps[name][step]["attempts"], strict=True):
                    started, request = attempt.started, shown["request"]
                    if "source" in started.envelope or "Nothing was sent" in (shown["error"] or ""):
                        continue
                    if shown["kind"] in ("openai", "deepseek", "http"):
                        found = [r for r in left if sha256(r.body).hexdigest()[:32] == started.payload["digest"]]
                    elif shown["kind"] == "tool":
                        call = request["name"], request["arguments"]["order"]
                        found = [r for r in left if r.by == request["hub"] and r.call == call]
                    else:
                        continue
                    left.remove(found[0])
                    place = {"run": name, "step": step, "attempt": shown["attempt"], "kind": shown["kind"]}
                    sent.append(place | {"to": found[0].by, "body": found[0].body.decode()})
        assert all(b"My secret is" in received.body for received in left), left
        return [request for request in sent if "My secret is" not in request["body"]]

    async def served(self, location):
        """What the release calls to end the unfinished runs, and what it then answers over HTTP."""
        self.stand_ins.received.clear()
        await self.serve(location)
        for name in self.unfinished:
            await self.api.result(self.runs[name])
        paths = ["/runs?limit=500", "/status", "/history?limit=500", "/sessions", "/metrics"]
        views = {path: await self.api.get(path) for path in [*paths, *(f"/runs/{i}" for i in self.runs.values())]}
        views["/metrics"] = views["/metrics"].decode()
        for name in ("debate", "supervisor", "budget", "cancelled", "recovered", "tool loop"):
            async with self.api.open("GET", f"/runs/{self.runs[name]}/events") as response:
                self.streams[name] = [[frame.id, frame.json] for frame in await frames(response) if frame.id]
        await self.server.stop()
        for name, facts in self.unfinished.items():
            facts["ending"] = (await output(location, "trace", self.runs[name], "--json")).json
        return {"views": views, "recovery": [[by, body.decode()] for by, body in self.stand_ins.received]}

    async def make(self):
        await self.early_life()
        await self.serve(self.location)
        self.hold(lambda received: received.by == "slow")
        for part in (self.strategies, self.single_calls, self.conversations, self.sessions, self.tool_loops):
            await part()
        for part in (self.forks, self.cancellations, self.administration):
            await part()
        await self.server.stop()
        await self.recovered_by_the_release()
        await self.killed()

        shutil.rmtree(OUT, ignore_errors=True)
        (OUT / "exports").mkdir(parents=True)
        (OUT / "config.yaml").write_text(yaml.safe_dump(config(), sort_keys=False))
        (OUT / "master.key").write_text(KEY + "\n")
        (OUT / "history.jsonl").write_bytes(HISTORY.read_bytes())
        files = {f"data/{name}": self.location.data_dir / name for name in ("events.db", "events.db-wal")}
        files |= {f"postgres/{file.name}": file for file in sorted((RELEASE / "app/log/postgres").glob("*.sql"))}

        copy = Location(Path(shutil.copytree(self.location.data_dir, self.folder / "copy")))
        await output(copy, "backup", self.folder / "backup")
        files["backup/events.db"] = self.folder / "backup/events.db"
        (OUT / "checkpoint.json").write_text((await output(copy, "checkpoint")).out)
        for name in (*EXPORTED, "killed tool loop"):
            await output(copy, "export", self.runs[name], "-o", OUT / "exports" / f"{name.replace(' ', '-')}.jsonl")
        async with self.location.open(write=False) as store:
            types = Counter(kind for (kind,) in await store.query("SELECT type FROM events"))
            ((last,),) = await store.query("SELECT type FROM events ORDER BY position DESC LIMIT 1")
        assert set(types) == released_event_types(), released_event_types() - set(types)
        assert last == "checkpoint.signed"

        manifest = {"made_at": now(), "event_types": types, "runs": self.runs, **await self.shown(copy)}
        manifest["sent"] = await self.sent(copy, manifest["steps"])
        manifest |= await self.served(copy)
        manifest |= {"calls": self.calls, "posts": self.posts, "streams": self.streams, "unfinished": self.unfinished}
        self.pack(files, orjson.dumps(manifest, option=orjson.OPT_INDENT_2))
        print(f"{len(self.runs)} runs, {types.total()} events of {len(types)} types, {len(manifest['sent'])} requests")

    def pack(self, files, manifest):
        contents = {name: file.read_bytes() for name, file in files.items()}
        plain = [file.read_bytes() for file in OUT.rglob("*") if file.is_file()]
        for path in (self.folder, RELEASE, OUT.parent, sys.prefix):
            assert not any(str(path).encode() in data for data in (*contents.values(), *plain, manifest)), path
        with tarfile.open(OUT / "stores.tar.xz", "w:xz", preset=8) as archive:
            for name, data in contents.items():
                entry = tarfile.TarInfo(name)  # with no owner or time
                entry.size = len(data)
                archive.addfile(entry, io.BytesIO(data))
        (OUT / "manifest.json.xz").write_bytes(lzma.compress(manifest))


async def main():
    with tempfile.TemporaryDirectory() as folder:
        connector = aiohttp.TCPConnector(limit=0, force_close=True)
        async with standing_in() as stand_ins, aiohttp.ClientSession(connector=connector) as http:
            maker = Maker(http, stand_ins, Path(folder))
            try:
                await maker.make()
            finally:
                await maker.server.stop()


asyncio.run(main())
