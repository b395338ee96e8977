"""The headers that an entry adds to its requests."""

from collections.abc import Mapping

from multidict import CIMultiDict

from agentlog.log.vault import Vault
from agentlog.outbound.calls import CallFailed
from agentlog.redaction import conceal_while_used


async def open_headers(
    vault: Vault, sealed: Mapping[str, str] | None, variables: Mapping[str, str] | None, owner: str
) -> CIMultiDict[str]:
    """From an entry's `headers` and `headers_env`. `owner` names it in errors, as in "hub 'pos'"."""
    sealed = sealed or {}
    for header, variable in (variables or {}).items():
        if header not in sealed:
            raise CallFailed(f"{owner} has no value for its header {header}: set {variable}")
    headers: CIMultiDict[str] = CIMultiDict()
    for header, name in sealed.items():
        value = await vault.get(name)
        if value is None:
            raise CallFailed(f"the header {header} of {owner} has been withdrawn")
        if header.lower().endswith("authorization"):  # a server may quote the token without its scheme
            conceal_while_used(value.rpartition(" ")[2])
        headers[header] = value
    return headers
