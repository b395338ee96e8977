"""Noticing what users' code does outside any step: a replay refuses it, and a live run notes it in its trace.

This catches mistakes. It is no sandbox, since the code runs with the server's own rights.
"""

import platform
import sys
from functools import cache
from typing import Any

from agentlog.engine.python.workflow import current_workflow, enclosing_step

_LEAVING = {
    **dict.fromkeys(("socket.connect", "socket.sendto", "socket.getaddrinfo", "agentlog.connect"), "opened a socket"),
    **dict.fromkeys(
        ("subprocess.Popen", "os.system", "os.exec", "os.posix_spawn", "os.spawn", "agentlog.spawn"), "ran a program"
    ),
}


class OutsideStep(PermissionError):
    """In a replay, the code tried to leave the process outside any step."""


@cache
def watch() -> None:
    """An audit hook lasts as long as the process, so it is added only once users' code has run."""
    platform.platform()  # providers' SDKs call it for a header, and its first call runs `uname`
    sys.addaudithook(_hear)


def _hear(event: str, arguments: tuple[Any, ...], leaving: dict[str, str] = _LEAVING) -> None:
    """`leaving` is bound here because the hook is still called while the interpreter clears this module."""
    if event not in leaving or not (workflow := current_workflow.get()) or enclosing_step.get():
        return
    note = f"the code of {workflow.agent.name!r} {leaving[event]} outside any step"
    if workflow.journal.is_offline:
        workflow.refuse(note)
        raise OutsideStep(f"{note}, which a replay refuses")
    if note not in workflow.answer.notes:
        workflow.answer.notes.append(note)
