"""The protocols that models speak. Each is one module with these four names."""

from typing import Protocol

from agentlog.catalog.agents import Api, ModelAgent
from agentlog.log.events import Json
from agentlog.messages import ModelRequest
from agentlog.outbound import anthropic, chat_completions, decoding, responses


class ModelProtocol(Protocol):
    @property
    def Decoder(self) -> type[decoding.Decoder]: ...

    def url(self, base: str) -> str:
        """`base` has no query, and no slash at its end."""

    def headers(self, key: str | None) -> dict[str, str]: ...

    def encode(self, request: ModelRequest, agent: ModelAgent) -> Json: ...


PROTOCOLS: dict[Api, ModelProtocol] = {
    "chat_completions": chat_completions,
    "responses": responses,
    "messages": anthropic,
}
