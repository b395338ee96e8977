"""Calling a model, an endpoint or a program, once, with the credentials that it may have."""

from contextlib import suppress

from agentlog.catalog.addresses import IN_VAULT, SEALED, keys_given_by, without_keys
from agentlog.catalog.agents import AnyAgent, CliAgent, HttpAgent, ModelAgent
from agentlog.catalog.catalog import Catalog
from agentlog.catalog.environment import variable_value, without_own_variables
from agentlog.catalog.fields import variables_of
from agentlog.catalog.sealing import ADDRESSES
from agentlog.log.events import Json
from agentlog.log.vault import DamagedSecret
from agentlog.outbound.addresses import open_address
from agentlog.outbound.calls import CallFacts, CallFailed, Listener, Reply
from agentlog.outbound.command import run_command
from agentlog.outbound.decoding import Completion
from agentlog.outbound.endpoint import fact_headers, post_message
from agentlog.outbound.headers import open_headers
from agentlog.outbound.http import Http
from agentlog.outbound.models import complete
from agentlog.outbound.protocols import PROTOCOLS
from agentlog.outbound.reasoning_habits import ReasoningHabits
from agentlog.redaction import conceal


class AgentClient:
    def __init__(self, http: Http, catalog: Catalog, notice_variable: str | None) -> None:
        self._http, self._catalog, self._notice_variable = http, catalog, notice_variable
        self._habits = ReasoningHabits(catalog.store)

    async def complete(self, agent: ModelAgent, holder: AnyAgent, body: Json, listener: Listener) -> Completion:
        """`holder` is the agent itself, or the fallback that it serves."""
        session = self._http.session(agent.trusted or not agent.base_url)
        live = await self._current(agent, holder)
        vault, owner = self._catalog.vault, f"agent {agent.name!r}"
        headers = await open_headers(vault, live.headers, live.headers_env, owner)
        protocol = PROTOCOLS[agent.api_name]
        for name, value in protocol.headers(await self._key(live)).items():
            headers.setdefault(name, value)
        address = await open_address(vault, live.base_url or agent.provider.base_url, owner)
        base, mark, query = address.url.partition("?")
        url = protocol.url(base.rstrip("/")) + mark + query
        decoder = protocol.Decoder(listener, bool(agent.starts_in_reasoning))
        await self._habits.prepare(agent, decoder)
        completion = await complete(session, url, headers, body, decoder)
        await self._habits.learn(agent, decoder)
        return completion

    async def post(self, agent: HttpAgent, holder: AnyAgent, message: str, facts: CallFacts) -> Reply:
        url = await self._current_url(agent, holder)
        address = await open_address(self._catalog.vault, url, f"agent {agent.name!r}")
        headers = fact_headers(facts, self._catalog.company_of(facts.app))
        with_keys = agent.model_copy(update={"url": address.url})
        return await post_message(self._http.session(agent.trusted), with_keys, message, headers)

    async def run_program(self, agent: CliAgent, message: str) -> Reply:
        return await run_command(agent, message, await self._environment())

    async def _environment(self) -> dict[str, str]:
        """For a program: ours, without the master key, the tokens, and the secrets of apps, hubs and notices."""
        holders = (*self._catalog.apps.values(), *self._catalog.hubs.values(), *self._catalog.people.values())
        secret = {variable for holder in holders for variable in variables_of(holder)} | {self._notice_variable}
        environment, keys = without_own_variables(), await self._keys_in_addresses()
        secret.update(name for name, value in environment.items() if keys & keys_given_by(value))
        return {name: value for name, value in environment.items() if name not in secret}

    async def _keys_in_addresses(self) -> set[str | None]:
        """The record does not name the variables that these came from, so those are known by their values."""
        catalog, keys = self._catalog, set()
        agents = [each for agent in catalog.agents.values() for each in agent.answerers]
        entries = (*agents, *catalog.hubs.values(), *catalog.apps.values())
        addresses = [getattr(entry, field, None) or "" for entry in entries for field in ADDRESSES]
        for name in SEALED.findall(" ".join(addresses)):
            with suppress(DamagedSecret):  # only its own entry fails
                keys.add(await catalog.vault.get(name))
        return keys

    async def _current(self, agent: ModelAgent, holder: AnyAgent) -> ModelAgent:
        """A run keeps its address, but takes up a key that has been rotated since it was accepted."""
        for live in self._catalog.agents.get(holder.id, holder).models:
            is_same_agent = (live.id, live.kind) == (agent.id, agent.kind)
            if is_same_agent and await self._is_same_address(agent.base_url or "", live.base_url or ""):
                return live
        return agent

    async def _current_url(self, agent: HttpAgent, holder: AnyAgent) -> str:
        """Likewise, for the keys in an endpoint's address."""
        for live in self._catalog.agents.get(holder.id, holder).answerers:
            if isinstance(live, HttpAgent) and live.id == agent.id:
                return live.url if await self._is_same_address(agent.url, live.url, writes=True) else agent.url
        return agent.url

    async def _is_same_address(self, pinned: str, live: str, *, writes: bool = False) -> bool:
        """A key that was replaced has left the vault. Other keys are a fork's own, and may name another endpoint."""
        if pinned == live:
            return True
        if without_keys(pinned) != without_keys(live):
            return False
        if "${" not in pinned:  # 0.1.0 wrote keys out, so a replaced one looks like a fork's own
            return not writes
        return not all([await self._catalog.vault.is_stored(name) for name in IN_VAULT.findall(pinned)])

    async def _key(self, agent: ModelAgent) -> str | None:
        if agent.api_key:
            if key := await self._catalog.vault.get(agent.api_key):
                return key
            raise CallFailed(f"the key of agent {agent.name!r} has been withdrawn")
        if not (variable := agent.key_variable):
            return None
        if key := variable_value(variable):
            return conceal(key)
        if agent.needs_key:
            raise CallFailed(f"agent {agent.name!r} has no key: set {variable}")
        return None
