"""Turning a definition as it was written into one that may go on the record.

Secrets become keyed digests, also inside an address, which is marked `trusted` only when it comes from the config file.
"""

from collections.abc import Iterator

from agentlog.catalog.addresses import IN_VAULT, masked_address, sealed_address
from agentlog.catalog.environment import variable_value
from agentlog.catalog.fields import Definition, origin
from agentlog.catalog.problems import Path, Problem
from agentlog.log.events import Json
from agentlog.log.keys import Keys
from agentlog.log.vault import Vault
from agentlog.redaction import conceal, conceal_while_used

APP_SECRET = "secret"  # only ever compared, so only its digest is kept
SIGN_IN_SECRETS = {"apps": APP_SECRET, "people": "token"}  # by the kind of entry
# The secrets that the vault holds, and the address that each belongs to.
CREDENTIALS = {"api_key": "base_url", "token": "url", "client_secret": "url", "callback_secret": "callback_url"}
HEADERS = "headers"  # a secret for each header's name; they are kept, replaced and dropped together
ENV = "env"  # likewise, for each variable of a hub's program
SECRETS = (APP_SECRET, *CREDENTIALS, HEADERS, ENV)
ADDRESSES = ("base_url", "url", "callback_url")


def written(entry: Definition) -> Json:
    """The entry's fields as someone would write them: without defaults, and not yet sealed."""
    return entry.model_dump(mode="json", exclude_defaults=True)


def credential_addresses(fields: Json) -> dict[str, str]:
    """For each kind of credential, the field with the address that it belongs to in this entry."""
    return CREDENTIALS | {HEADERS: "url" if "url" in fields else "base_url"}


def app_secret_digest(keys: Keys, app_id: str, secret: str) -> str:
    return keys.digest("app", f"{app_id}:{secret}")


def token_digest(keys: Keys, token: str) -> str:
    """Of a role token, or of a person's. Like an app's secret, it is only ever compared."""
    return keys.digest("token", token)


def file_only_problems(fields: Json, path: Path = ()) -> Iterator[Problem]:
    """A problem for each field that only the config file may set."""
    for name, value in fields.items():
        if name == "trusted":
            yield Problem((*path, name), "unknown key")
        elif (name.endswith("_env") or name == "function") and value is not None:
            yield Problem((*path, name), "can be set only in the config file")
        elif name == "kind" and str(value).lower() in ("cli", "python"):
            yield Problem((*path, name), f"{str(value).lower()} agents can be defined only in the config file")
        elif name == "command" and value is not None and "kind" not in fields:
            yield Problem((*path, name), "can be set only in the config file")
        elif name in ("backends", "tools") and isinstance(value, list):
            for n, backend in enumerate(value):
                if isinstance(backend, dict):
                    yield from file_only_problems(backend, (*path, name, n))


def moved_addresses(old: Json, new: Json) -> list[str]:
    """The address fields whose origin differs. Without a `base_url`, the kind decides where a model is."""
    changed = [name for name in ADDRESSES if origin(old.get(name)) != origin(new.get(name))]
    if old.get("kind") != new.get("kind"):
        changed.append("base_url")
    return changed


def without_stale_secrets(old: Json, new: Json, given: Json) -> Json:
    """`new`, without the secrets that a change over HTTP replaces or must not carry to another address.

    `given` is what the change set. A secret that was stored over HTTP survives a change of address within one origin.
    A secret from the config file, and the mark `trusted`, survive no change of address.
    """
    stale = {name for name in SECRETS if name in given or old.get(f"{name}_env") != new.get(f"{name}_env")}
    if any(old.get(name) != new.get(name) for name in (*ADDRESSES, "kind")):
        stale.add("trusted")
        for name, address in credential_addresses(old).items():
            from_file = old.get("trusted") or f"{name}_env" in old
            if from_file or address in moved_addresses(old, new):
                stale.add(name)
    return {name: value for name, value in new.items() if name.removesuffix("_env") not in stale}


def concealed(fields: Json) -> Json:
    """Sealed fields as they may be shown: without their secrets, but with the names of those that are stored."""
    shown = {name: value for name, value in fields.items() if name not in (*SECRETS, "trusted")}
    if shown.get("backends"):
        shown["backends"] = [concealed(backend) for backend in shown["backends"]]
    stored = [name for name in SECRETS if fields.get(name)]
    return shown | {"stored_secrets": stored} if stored else shown


def vault_names(fields: Json) -> set[str]:
    """The names under which the vault holds the secrets of these sealed fields."""
    own = {fields[name] for name in CREDENTIALS if fields.get(name)}
    own.update((fields.get(HEADERS) or {}).values(), (fields.get(ENV) or {}).values())
    own.update(*(IN_VAULT.findall(fields.get(name) or "") for name in ADDRESSES))
    return own.union(*(vault_names(backend) for backend in fields.get("backends", ())))


def _header_values(fields: Json, from_file: bool) -> dict[str, str]:
    variables = fields.get(f"{HEADERS}_env") if from_file else None
    values = {header: variable_value(variable) for header, variable in (variables or {}).items()}
    return {header: value for header, value in values.items() if value} | (fields.get(HEADERS) or {})


class Sealer:
    """Seals definitions without storing anything, so that a change that is then refused leaves no trace."""

    def __init__(self, keys: Keys, vault: Vault) -> None:
        self._keys, self._vault = keys, vault
        self._pending: dict[str, tuple[str, str]] = {}  # the holder and the secret, by its name in the vault

    def seal(self, fields: Json, holder: str, *, from_file: bool, kind: str = "agents") -> Json:
        """`holder` is the entry's id. Only the config file may take a secret from the environment."""
        sealed, keep = dict(fields), conceal if from_file else conceal_while_used

        def name_of(secret: str) -> str:
            return self._name(holder, keep(secret))

        for name in (APP_SECRET, *CREDENTIALS):
            value, variable = fields.get(name), fields.get(f"{name}_env")
            if not value and from_file and variable:
                value = variable_value(variable)
            if not value:
                continue
            if name == APP_SECRET:
                sealed[name] = app_secret_digest(self._keys, holder, keep(value))
            elif kind == "people":
                sealed[name] = token_digest(self._keys, keep(value))
            else:
                sealed[name] = name_of(value)
        if headers := _header_values(fields, from_file):
            sealed[HEADERS] = {header: name_of(value) for header, value in headers.items()}
        if fields.get(ENV):  # with its name, so that a value such as `true` is not redacted wherever it appears
            sealed[ENV] = {name: name_of(f"{name}={value}") for name, value in fields[ENV].items()}
        for name in filter(fields.get, ADDRESSES):
            sealed[name] = sealed_address(fields[name], name_of)
            if fields.get("auth") != "oauth":  # such a hub's address is no secret: browsers are shown it
                sealed[name] = masked_address(sealed[name], name_of)
        if from_file and any(name in fields for name in ADDRESSES):
            sealed["trusted"] = True
        if fields.get("backends"):
            sealed["backends"] = [self.seal(each, each["id"], from_file=from_file) for each in fields["backends"]]
        return sealed

    def with_sealed_addresses(self, fields: Json) -> Json:
        """For fields that are sealed already, but perhaps by 0.1.0, which left addresses as they were written."""
        addresses = {name: fields[name] for name in (*ADDRESSES, "auth") if name in fields}
        sealed = fields | self.seal(addresses, fields["id"], from_file=False)
        if fields.get("backends"):
            sealed["backends"] = [self.with_sealed_addresses(each) for each in fields["backends"]]
        return sealed

    def _name(self, holder: str, secret: str) -> str:
        name = self._vault.name(holder, secret)
        self._pending[name] = holder, secret
        return name

    async def store(self, fields: Json) -> None:
        """Put into the vault the new secrets that these sealed fields name."""
        for name in vault_names(fields) & self._pending.keys():
            await self._vault.put(*self._pending.pop(name))
