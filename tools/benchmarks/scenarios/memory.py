"""Memory with many apps, with runs that swell, and while a large history file is imported."""

import resource
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from urllib.error import HTTPError

import orjson

from tools.benchmarks.harness import MCP, Bench, offering
from tools.benchmarks.load import mcp_session, post

APPS, COMPANIES, AGENTS = 1000, 100, 500
DEBATES = 30
CAP_BYTES = 10**9
QUIET = "--log-level", "error"


def run(bench: Bench) -> None:
    for scenario in (many_apps, swelling_runs, history_import):
        scenario(bench)


def many_apps(bench: Bench) -> None:
    """No two companies list the agents in the same order."""
    agents = [{"name": f"a{n}", "description": "Echoes the message."} for n in range(AGENTS)]
    names = [agent["name"] for agent in agents]
    companies = [{"id": f"c{n}", "agents": names[n:] + names[:n]} for n in range(COMPANIES)]
    apps = [
        {"id": f"app{n}", "company": f"c{n % COMPANIES}", "secret": f"app{n}-secret-for-timing"} for n in range(APPS)
    ]
    with bench.agentlog(offering(*agents, companies=companies, apps=apps)) as server:
        for n in range(APPS):
            headers = mcp_session(server.url + MCP, app=f"app{n}")
            listing = post(server.url + MCP, {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}, headers)
            if listing.count(b'"easyposAgent"') != AGENTS:
                raise RuntimeError("a listing lacks some agents")
        peak = server.memory_mb("VmHWM")
    work = f"{APPS:,} apps of {COMPANIES} companies each list {AGENTS} agents"
    bench.report(work, f"{peak:.0f} MB at most", "Under 200 MB", peak < 200)


def swelling_runs(bench: Bench) -> None:
    """Each round quotes all the earlier ones, so a run holds about 70 MB by the time its budget stops it."""
    body = {"type": "run", "prompt": "x" * 9000, "strategy": "debate", "rounds": 20}

    def outcome(_: int) -> str:
        try:
            post(f"{server.url}/run", body)
        except HTTPError as error:
            with error:
                return str(orjson.loads(error.read()).get("code", "broken"))
        except OSError:
            return "broken"
        return "COMPLETED"

    with bench.agentlog({"agents": [{"name": f"e{n}", "kind": "echo"} for n in range(20)]}, *QUIET) as server:
        resource.prlimit(server.pid, resource.RLIMIT_DATA, (CAP_BYTES, CAP_BYTES))
        with ThreadPoolExecutor(DEBATES) as pool:
            outcomes = Counter(pool.map(outcome, range(DEBATES)))
        urllib.request.urlopen(f"{server.url}/readyz").close()
        peak = server.memory_mb("VmHWM")
    bench.report(
        f"{DEBATES} debates of 20 echo agents and 20 rounds at once, under a cap of 1 GB",
        f"{', '.join(f'{count} `{code}`' for code, count in outcomes.items())}; {peak:.0f} MB at most",
        "Each ends or is refused, and the server lives",
        outcomes.keys() <= {"COMPLETED", "BUDGET_EXCEEDED", "RATE_LIMITED"},
    )


def history_import(bench: Bench) -> None:
    line, peaks = orjson.dumps({"prompt": "p" * 200, "final": "f" * 1775}) + b"\n", []
    for megabytes in (45, 180):
        file, records = bench.scratch() / "history.jsonl", megabytes * 10**6 // len(line)
        file.write_bytes(line * records)
        with bench.agentlog(None, "--demo", "--history", file, "--token", "bench-token-for-timing") as server:
            health = urllib.request.Request(
                f"{server.url}/health", headers={"Authorization": "Bearer bench-token-for-timing"}
            )
            with urllib.request.urlopen(health) as response:
                if orjson.loads(response.read())["history_count"] != records:
                    raise RuntimeError("the history lacks some records")
            peaks.append(server.memory_mb("VmHWM"))
    measured = f"{peaks[0]:.0f} MB and {peaks[1]:.0f} MB at most"
    bench.report("Importing history files of 45 MB and 180 MB", measured, "Within a tenth", peaks[1] < 1.1 * peaks[0])
