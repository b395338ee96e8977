"""Agents as they are listed, with what the log has counted of each."""

from collections.abc import Sequence

from agentlog.catalog.agents import AnyAgent, ModelAgent
from agentlog.log.events import Json
from agentlog.log.store import Store
from agentlog.log.teams import Health, health_of
from agentlog.projections.team import token_counts


async def health_by_name(store: Store, agents: Sequence[AnyAgent]) -> dict[str, Health]:
    """A fallback's counts are those of its backends together."""
    counted = await health_of(store, [backend.id for agent in agents for backend in agent.answerers])
    rows = {agent.name: [counted.get(backend.id, Health()) for backend in agent.answerers] for agent in agents}
    return {name: Health._make(map(sum, zip(*counts, strict=True))) for name, counts in rows.items()}


def agent_json(agent: AnyAgent, health: Health) -> Json:
    model = agent if isinstance(agent, ModelAgent) else None
    return {
        "name": agent.name,
        "role": agent.role,
        "provider": model and model.kind,
        "model": model and model.model_name,
        "has_handler": model is None,
        "capabilities": agent.capabilities,
        "total_usage": token_counts(health.prompt_tokens, health.completion_tokens),
        "cache": model is not None and model.cache,
        "cache_hits": health.cache_hits,
    }
