"""Following a page of the docs as its reader would, in the working folder."""

import re
import shlex
import subprocess
from pathlib import Path
from string import Template

from tests.support.servers import agentlog, launch

RUN_ID = r"\b(?:[0-9a-f]{12}|[0-9a-f]{32}\.\d+)\b"  # or an approval's
VARYING = r"[━·]{8,}|\d{4}-\d\d-\d\d [\d:]+|[\d.]+ m?s\b|(?<=checkpoint )\d+|\d+(?= events)|(?<=127\.0\.0\.1:)\d+"


def shape(line):
    """A line without what differs from one run to the next: ids, times, ports, bars and counts of events."""
    return " ".join(re.sub(RUN_ID, "#", re.sub(VARYING, "#", line)).split())


def is_like(line, shown):
    """A line of the page that ends in `...` stands for any that begins so."""
    if shown.endswith("..."):
        return shape(line).startswith(shape(shown[:-3]))
    return shape(line) == shape(shown)


class Terminal:
    def __init__(self):
        self.ids, self.env, self.jobs = {}, {}, []  # `ids` has the real id for each that the page shows

    async def enter(self, command, expected):
        """Run one command, and find the expected lines in its output, in order."""
        command = re.sub(RUN_ID, lambda shown: self.ids[shown[0]], Template(command).safe_substitute(self.env))
        out = await self._output(command, expected)
        lines = iter(out.splitlines())
        for shown in expected:
            found = next((line for line in lines if is_like(line, shown)), None)
            assert found is not None, f"{command}: no line like\n{shown}\nin\n{out}"
            for example, real in zip(re.findall(RUN_ID, shown), re.findall(RUN_ID, found), strict=True):
                self.ids.setdefault(example, real)

    async def _output(self, command, expected):
        words, _, file = command.partition(" > ")
        match shlex.split(words):
            case ["export", *assignments]:
                self.env |= dict(assignment.split("=", 1) for assignment in assignments)
                return ""
            case ["agentlog", *arguments, "&"]:
                return await self._start_job(arguments, expected[-1])
            case ["wait", "$!"]:
                out, err = await self.jobs[-1].communicate()
                status = self.jobs[-1].returncode
                out = out.decode()
            case ["agentlog", *arguments]:
                status, out, err = await agentlog(*arguments, env=self.env)
            case program:
                status, out, err = 0, subprocess.check_output(program, text=True), ""
        is_no = re.search(r"diverged|differs|does not verify|· 1 (failed|answer_changed)\n", out)
        assert status == bool(is_no), (command, out, err)
        if file:
            Path(file).write_text(out)
        return out

    async def _start_job(self, arguments, awaited):
        """Like the reader, go on once it has printed that line."""
        is_server = arguments[0] == "serve"
        self.jobs.append(job := await launch(*arguments, *["--port", "0"] * is_server, env=self.env))
        lines = []
        while not (lines and is_like(lines[-1], awaited)):
            lines.append((await (job.stdout if is_server else job.stderr).readline()).decode())
            assert lines[-1], (lines, await job.communicate())
        return "".join(lines)


async def walk_through(page):
    """Write each file that the page shows, and enter each command. Returns how many commands there were."""
    terminal, count = Terminal(), 0
    try:
        for kind, block in re.findall(r"```(yaml|python|console)\n(.*?)```", page, re.S):
            if kind != "console":
                Path(block.split()[1]).write_text(block)
                continue
            for command, *shown in map(str.splitlines, re.split(r"^\$ ", block, flags=re.M)[1:]):
                await terminal.enter(command, [line for line in shown if line != "..."])
                count += 1
    finally:
        for job in terminal.jobs:
            job.kill()
            await job.wait()
    return count
