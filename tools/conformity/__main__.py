"""Every scenario that the suite has is run, unless excluded.yaml says why not. Warnings count as failures."""

import asyncio
import logging
import re
import shlex
import sys
import tempfile
from collections import Counter
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

import click
import orjson
import yaml

from agentlog.protocol import SESSION_VERSIONS, STATELESS_VERSION, V1_PATH, V2_PATH
from tools.conformity.proxy import server_behind_proxy

HERE = Path(__file__).parent
PROGRAMS = HERE.parents[1] / "tests" / "clients" / "node_modules" / ".bin"
EXCLUDED = yaml.safe_load((HERE / "excluded.yaml").read_text())
HUB_CLIENT = shlex.join([sys.executable, "-m", "tools.conformity.hub_client"])
SESSIONS = SESSION_VERSIONS[0]


class Case(NamedTuple):
    side: str
    scenario: str
    version: str
    path: str = ""

    def __str__(self) -> str:
        return " ".join(self).strip()


async def suite(*arguments: object) -> str:
    command = [PROGRAMS / "node", "--require", HERE / "loopback.cjs", PROGRAMS / "conformance", *arguments]
    process = await asyncio.create_subprocess_exec(
        *map(str, command), stdout=asyncio.subprocess.PIPE, stderr=asyncio.subprocess.STDOUT
    )
    return (await process.communicate())[0].decode()


def reason_for(side: str, name: str) -> str | None:
    """`name` is a scenario, or `scenario:check`."""
    groups = EXCLUDED[side]
    return next((group["reason"] for group in groups for pattern in group["names"] if fnmatchcase(name, pattern)), None)


async def all_cases() -> list[Case]:
    cases = []
    for side, listing in zip(("server", "client"), (await suite("list")).split("\n\n"), strict=False):
        for scenario, versions in re.findall(r"- (\S+) \[(.*)\]", listing):
            known = [STATELESS_VERSION] if versions == "extension" else versions.split(",")
            for version in [v for v in (SESSIONS, STATELESS_VERSION) if v in known] or known[-1:]:
                paths = [""] if side == "client" else [V2_PATH] if version == STATELESS_VERSION else [V1_PATH, V2_PATH]
                cases += [Case(side, scenario, version, path) for path in paths]
    return cases


async def run(case: Case, address: str, folder: Path, tally: Counter[str]) -> None:
    results = Path(tempfile.mkdtemp(dir=folder))
    target = ("--url", address + case.path) if case.side == "server" else ("--command", HUB_CLIENT)
    options = "--scenario", case.scenario, "--spec-version", case.version, "--force", "--timeout", 120_000
    output = await suite(case.side, *target, *options, "-o", results)
    checks = [check for file in results.rglob("checks.json") for check in orjson.loads(file.read_bytes())]
    passed, faults, excused = sum(check["status"] == "SUCCESS" for check in checks), [], 0
    for check in checks:
        if check["status"] in ("FAILURE", "WARNING"):
            if reason_for(case.side, f"{case.scenario}:{check['id']}"):
                excused += 1
            else:
                faults.append(f"{check['id']}: {check.get('errorMessage') or check['description']}")
    if not passed or "Client exited with code" in output or "Client timed out" in output:
        faults.append(f"the scenario did not run through:\n{output[-2000:]}")
    tally.update({"checks passed": passed, "checks excluded": excused, "failures": len(faults)})
    print(
        f"{'FAIL' if faults else 'ok  '} {case}: {passed} passed, {excused} excluded",
        *faults,
        sep="\n     ",
        flush=True,
    )


async def run_all(patterns: tuple[str, ...]) -> bool:
    cases = [c for c in await all_cases() if any(fnmatchcase(f"{c.side}/{c.scenario}", p) for p in patterns or ["*"])]
    excluded = {(case.side, case.scenario) for case in cases if reason_for(case.side, case.scenario)}
    waiting, tally = (case for case in cases if (case.side, case.scenario) not in excluded), Counter[str]()

    async def work() -> None:
        for case in waiting:
            await run(case, address, Path(folder), tally)

    with tempfile.TemporaryDirectory(prefix="agentlog-conformance-") as folder:
        async with server_behind_proxy(Path(folder)) as address:
            await asyncio.gather(work(), work(), work())
    print(*(f"{count} {what}" for what, count in tally.items()), f"{len(excluded)} scenarios excluded", sep=", ")
    return tally["checks passed"] > 0 and not tally["failures"]


@click.command()
@click.argument("patterns", nargs=-1)
def main(patterns: tuple[str, ...]) -> None:
    """Run the scenarios that match PATTERNS, such as 'server/*' or 'client/auth/*', or else all of them."""
    logging.disable(logging.WARNING)  # some runs are meant to fail
    sys.exit(0 if asyncio.run(run_all(patterns)) else 1)


main()
