"""A python agent's answer: what its code says as it goes, and what it returns."""

from agentlog import limits
from agentlog.catalog.agents import PythonAgent
from agentlog.engine.python.credentials import LOST_VALUE, REDACTED
from agentlog.engine.python.failures import traceback_of
from agentlog.log.events import Json
from agentlog.outbound.calls import CallFailed, Listener, Reply


class Answer:
    def __init__(self, agent: PythonAgent, listener: Listener) -> None:
        self._agent, self._listener = agent, listener
        self._said: list[str] = []
        self._chars = 0
        self.notes: list[str] = []  # for the trace

    def say(self, text: str) -> None:
        self._chars += len(text)
        if self._chars > limits.OUTPUT_BYTES:
            raise ValueError(f"an agent says at most {limits.OUTPUT_BYTES} characters")
        self._said.append(text)
        self._listener.text(text.encode(errors="replace").decode())

    def reply(self, returned: object, *, was_given_redacted: bool) -> Reply:
        """From what the function returned or raised. Raises `CallFailed`."""
        data: Json | None = {"notes": self.notes} if self.notes else None
        failed, said = Reply("", data), "".join(self._said)
        if isinstance(returned, BaseException):
            raise CallFailed(traceback_of(returned), reply=failed)
        answer = said if returned is None and self._said else returned
        if not isinstance(answer, str):
            raise CallFailed(f"{self._agent.function} must return text, not {type(answer).__name__}", reply=failed)
        if len(encoded := answer.encode(errors="replace")) > limits.OUTPUT_BYTES:
            raise CallFailed(f"the agent's reply is longer than {limits.OUTPUT_BYTES} bytes", reply=failed)
        if was_given_redacted and REDACTED in answer:
            raise CallFailed(f"the answer {LOST_VALUE}", reply=failed)
        if not answer.startswith(said):
            note = f"the answer of {self._agent.name!r} does not begin with what it streamed, and replaces it"
            data = {"notes": [*self.notes, note], "replaces_stream": True}
        return Reply(encoded.decode(), data)
