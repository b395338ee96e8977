"""What the client returns and raises."""

from dataclasses import dataclass
from typing import Any, NamedTuple

Json = dict[str, Any]


class Agent(NamedTuple):
    id: str
    name: str
    description: str
    requirements: list[Json]  # its `authorizationRequirements`


class Progress(NamedTuple):
    status: str  # `accepted`, `answering`, `waiting` or `recovered`
    text: str = ""
    offset: int = 0  # where the text belongs in the answer; 0 again means that the answer starts over


@dataclass(frozen=True)
class Result:
    content: Json  # the tool result's `structuredContent`
    receipt: Json | None  # None if the call started no run

    @property
    def answer(self) -> str:
        return str(self.content.get("answer", ""))

    @property
    def output(self) -> Any:
        """The answer as a value, from an agent with an output schema."""
        return self.content.get("output")

    @property
    def run_id(self) -> str | None:
        return self.content.get("runId")

    @property
    def conversation_id(self) -> str | None:
        return self.content.get("conversationId")


class ClientError(Exception):
    request_id: str | None = None  # set by `Client.call`; calling again with it never executes twice


class Unreachable(ClientError):
    """The server gave no service for `patience` seconds. The call may be running, or may have finished."""


class Rejected(ClientError):
    """The request was turned away for a reason that a retry would not change."""

    def __init__(self, code: str, description: str) -> None:
        super().__init__(f"{code}: {description}")
        self.code = code


class CallFailed(ClientError):
    """The call's result is an error."""

    def __init__(self, result: Result) -> None:
        self.result, self.code = result, str(result.content.get("errorCode"))
        super().__init__(f"{self.code}: {result.content.get('errorDescription')}")


class AuthorizationRequired(CallFailed):
    """Someone must open `links`. After that, the same call goes on from where it stopped."""

    @property
    def links(self) -> dict[str, str]:
        """By the hub's id."""
        requirements = self.result.content.get("authorizationRequirements", ())
        return {hub["mcpHubId"]: hub["authorizationUrl"] for hub in requirements if hub.get("authorizationUrl")}
