"""What a scenario is given."""

import tempfile
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import orjson

from tools.benchmarks.load import MESSAGE, Requests, Timing, load, tool_calls
from tools.benchmarks.processes import Process, listening

MCP = "/openapi/v1/agents/mcp"
CLIENTS = 64
ECHO = {"name": "echo", "id": "echo", "kind": "echo"}


def offering(*agents: dict[str, object], **sections: list[dict[str, object]]) -> dict[str, object]:
    """A config in which the app `bench` may call these agents and teams. Everything else is as shipped."""
    listed = [{"skills": ["bench"], **agent} for agent in agents or [ECHO]]
    return {
        "agents": listed,
        "companies": [{"id": "bench", "agents": [entry["name"] for entry in (*listed, *sections.get("teams", ()))]}],
        "apps": [{"id": "bench", "company": "bench", "secret": "bench-secret-for-timing"}],
        **sections,
        "skills": [{"id": "bench", "published": True}, *sections.get("skills", ())],
    }


@dataclass
class Figure:
    work: str
    measured: str
    target: str
    met: bool | None
    ratio: float | None = None  # to a peer
    wanted: float | None = None


@dataclass
class Bench:
    folder: Path  # scratch, for this scenario
    seconds: int
    full: bool  # use the full sizes, however long they take
    figures: list[Figure]
    _peer_timings: dict[object, Timing]

    def scratch(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    def agentlog(
        self, config: object, *flags: object, data_dir: Path | None = None, env: dict[str, str] | None = None
    ) -> AbstractContextManager[Process]:
        """`agentlog serve`, on a new data folder unless one is given. With None for a config, there is no file."""
        data_dir = data_dir or self.scratch()
        if config is not None:
            file = self.scratch() / "config.json"
            file.write_bytes(orjson.dumps(config))
            flags = (*flags, "--config", file)
        return listening("-m", "agentlog", "serve", "--data-dir", data_dir, *flags, data_dir=data_dir, env=env)

    def peer(self, *flags: object, env: dict[str, str] | None = None) -> AbstractContextManager[Process]:
        """The SDK's server, at `/mcp`. The flags are in peer.py."""
        return listening("-m", "tools.benchmarks.peer", *flags, data_dir=self.folder, env=env)

    def model(self) -> AbstractContextManager[Process]:
        """The stub in model.py, at `/v1`."""
        return listening("-m", "tools.benchmarks.model", data_dir=self.folder)

    def shop(self) -> AbstractContextManager[Process]:
        """The model and the hub in shop.py."""
        return listening("-m", "tools.benchmarks.shop", data_dir=self.folder)

    def load(self, requests: Requests, clients: int = CLIENTS) -> Timing:
        return load(requests, clients, self.seconds)

    def sdk(self, *flags: object, clients: int = CLIENTS, message: str = MESSAGE) -> Timing:
        """The peer's rate of `tools/call`, timed once in each run."""
        key = flags, clients, message
        if key not in self._peer_timings:
            with self.peer(*flags) as peer:
                self._peer_timings[key] = self.load(tool_calls(f"{peer.url}/mcp", message), clients)
        return self._peer_timings[key]

    def report(self, work: str, measured: str, target: str = "", met: bool | None = None) -> None:
        self.figures.append(Figure(work, measured, target, met))
        print(f"| {work} | {measured} | {target} | {'' if met is None else 'yes' if met else '**no**'} |", flush=True)

    def compare(self, work: str, ours: Timing, theirs: Timing, peer: str, wanted: float) -> None:
        ratio = ours.per_second / theirs.per_second
        measured = f"{ours.per_second:,.0f}/s against {theirs.per_second:,.0f}/s: {ratio:.2f} times"
        self.report(work, measured, f"{wanted:g} times {peer}", ratio >= wanted)
        self.figures[-1].ratio, self.figures[-1].wanted = ratio, wanted

    def compare_cpu(self, work: str, ours: float, peers: dict[str, float]) -> None:
        share = ours / min(peers.values())
        theirs = " and ".join(f"{name}'s {ms:.1f} ms" for name, ms in peers.items())
        self.report(work, f"{ours:.1f} ms against {theirs}: {share:.2f} times", "Half the better peer's", share <= 0.5)
