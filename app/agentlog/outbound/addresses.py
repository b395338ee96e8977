"""The address that a request goes to, with the keys that the record leaves out."""

import re
from typing import NamedTuple
from urllib.parse import unquote

from agentlog.catalog.addresses import IN_VAULT, SEALED
from agentlog.catalog.environment import required_variables
from agentlog.log.vault import Vault
from agentlog.outbound.calls import CallFailed
from agentlog.redaction import conceal_while_used

_LONG_PART = re.compile(r"[^/?&=]{16,}")  # where a whole path is sealed, a server may quote only the key in it


class OpenAddress(NamedTuple):
    url: str
    keys: tuple[str, ...] = ()  # the sealed ones, in each form that a server may quote


async def open_address(vault: Vault, sealed: str, owner: str) -> OpenAddress:
    """`owner` names the entry in errors, as in "hub 'pos'". Raises `CallFailed`."""
    if "${" not in sealed:
        return OpenAddress(sealed)
    try:
        unset = required_variables(sealed)
    except ValueError:  # an earlier release stored any text
        raise CallFailed(f"the address of {owner} has a placeholder that nothing expands") from None
    if unset:
        raise CallFailed(f"{owner} has no value for its address: set {unset[0]}")
    values = {}
    for name in IN_VAULT.findall(sealed):
        if (value := await vault.get(name)) is None:
            raise CallFailed(f"the key in the address of {owner} has been withdrawn")
        values[name] = conceal_while_used(value)
    parts = [part for name in SEALED.findall(sealed) for part in (values[name], *_LONG_PART.findall(values[name]))]
    keys = dict.fromkeys(conceal_while_used(form) for part in parts for form in (part, unquote(part)))
    return OpenAddress(IN_VAULT.sub(lambda found: values[found[1]], sealed), tuple(keys))
