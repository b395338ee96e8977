"""What a later version of agentlog might change, done to this process."""

from agentlog.catalog.agents import PROVIDERS, ModelAgent
from agentlog.catalog.prompts import PROMPTS, ROUNDS
from agentlog.outbound import chat_completions

REWORDED = "[reworded] "


def change_prompts(monkeypatch):
    for strategy, prompts in PROMPTS.items():
        monkeypatch.setitem(PROMPTS, strategy, {name: REWORDED + template for name, template in prompts.items()})


def change_defaults(monkeypatch):
    for kind, provider in PROVIDERS.items():
        monkeypatch.setitem(
            PROVIDERS,
            kind,
            provider._replace(model=f"{kind}-next", max_tokens=provider.max_tokens and 999),
        )
    monkeypatch.setattr(ModelAgent, "is_openai_model", True)  # so the limit on tokens gets another name
    for strategy, rounds in ROUNDS.items():
        monkeypatch.setitem(ROUNDS, strategy, rounds + 1)


def change_encoding(monkeypatch):
    """Content becomes a list of parts, keys come in another order, and there is one key more."""
    released = chat_completions.encode

    def as_parts(message):
        return message | {"content": [{"type": "text", "text": message["content"]}]} if message["content"] else message

    def encode(request, agent):
        body = released(request, agent)
        body["messages"] = [as_parts(message) for message in body["messages"]]
        return {"store": False, **dict(reversed(body.items()))}

    monkeypatch.setattr(chat_completions, "encode", encode)


def change_everything(monkeypatch):
    for change in (change_prompts, change_defaults, change_encoding):
        change(monkeypatch)
