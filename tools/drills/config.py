"""The config file that the servers are given."""

import sys
from pathlib import Path
from typing import Any

import orjson

from tests.support.servers import offering

TIMEOUT = 1.5
APPROVER_TOKEN = "the-token-of-the-drills-approver"
FIRST_REVISION = "The first revision."
SMALL_AMOUNT = 100  # a write of more needs a person's approval
STRATEGIES = ("broadcast", "sequential", "debate", "consensus", "relay", "supervisor")
TALKERS = ["ann", "bob", "cy"]
RELEASED_CALLEES = ("echo", "ann", "spare", "backed-up", *STRATEGIES, "clerk", "poster", "desk", "banker")
NEWER_CALLEES = ("claims", "notary")


class ConfigFile:
    def __init__(self, path: Path, world_url: str) -> None:
        self.path, self._url = path, world_url

    def write(self, *, is_released: bool, revision: str = FIRST_REVISION) -> None:
        """It appears whole, since a node may be reading it."""
        draft = self.path.with_suffix(".new")
        draft.write_bytes(orjson.dumps(self._released() if is_released else self.current(revision)))
        draft.replace(self.path)

    def _released(self, *more_agents: dict[str, Any]) -> dict[str, Any]:
        """All that the released version understands."""
        url, model = self._url, self._model
        desk = [{"hub": "pos", "name": "look", "risk": "read"}, {"hub": "pos", "name": "refund"}]
        config = offering(
            *map(model, [*TALKERS, "spare"]),
            model("clerk", skills=["desk"]),
            model("banker", skills=["desk", "bank"]),
            {"name": "echo", "kind": "echo"},
            {"name": "poster", "kind": "http", "url": f"{url}/tools/post", "timeout": TIMEOUT},
            {"name": "backed-up", "kind": "fallback", "backends": [model("first", retries=0), model("second")]},
            *more_agents,
            teams=[
                *({"name": name, "strategy": name, "agents": TALKERS, "rounds": 2} for name in STRATEGIES),
                {"name": "desk", "strategy": "broadcast", "agents": ["ann", "clerk", "bob"]},
            ],
            hubs=[
                {"id": "pos", "url": f"{url}/pos/mcp", "timeout": TIMEOUT},
                {"id": "bank", "url": f"{url}/bank/mcp", "timeout": TIMEOUT, "auth": "oauth", "client_id": "drill"},
            ],
            skills=[
                {"id": "desk", "published": True, "tools": desk},
                {"id": "bank", "published": True, "tools": [{"hub": "bank", "name": "transfer"}]},
            ],
        )
        config["companies"][1]["agents"] = RELEASED_CALLEES  # the admin edits this list, also across an upgrade
        config["apps"].append({"id": "revocable", "company": "acme", "secret": "revocable-secret"})
        return config

    def current(self, revision: str = FIRST_REVISION) -> dict[str, Any]:
        """A new revision changes a prompt, and has the hub's program replaced."""
        config = self._released(
            self._model("notary", skills=["office"], system_prompt=revision),
            {
                "name": "claims",
                "kind": "python",
                "function": "tools.drills.python_agent:handle",
                "uses": ["clerk"],
                "system_prompt": f"{self._url}/tools",
            },
        )
        program = ["-IS", str(Path(__file__).with_name("hub_program.py")), f"{self._url}/tools/stamp", revision]
        config["hubs"].append(
            {"id": "office", "command": sys.executable, "args": program, "shared": True, "timeout": 2 * TIMEOUT}
        )
        office = [{"hub": "office", "name": "stamp"}, {"hub": "pos", "name": "reserve", "retry_safe": True}]
        config["skills"].append({"id": "office", "published": True, "tools": office})
        for skill in config["skills"]:
            for tool in skill.get("tools", ()):
                tool["approval"] = {"unless": {"properties": {"amount": {"maximum": SMALL_AMOUNT}}}}
        config["people"] = [{"name": "ada", "role": "operator", "token": APPROVER_TOKEN}]
        config["server"]["approval_seconds"] = 4
        return config

    def _model(self, name: str, **fields: object) -> dict[str, Any]:
        url = f"{self._url}/model/v1"
        return {"name": name, "kind": "openai", "base_url": url, "model": name, "timeout": TIMEOUT, **fields}
