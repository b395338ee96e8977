"""The private-address guard. Nothing here opens a socket: the resolver is a table."""

import pytest
from aiohttp.abc import AbstractResolver

from agentlog.outbound.guard import Guard, PrivateAddress

PUBLIC = "93.184.215.14"


class Table(AbstractResolver):
    def __init__(self, *addresses):
        self.addresses = addresses

    async def resolve(self, host, port=0, family=0):
        return [{"host": address} for address in self.addresses]

    async def close(self):
        pass


@pytest.mark.parametrize(
    "address",
    [
        "127.0.0.1",
        "10.1.2.3",
        "169.254.1.1",
        "100.64.0.1",
        "0.0.0.0",
        "224.0.0.1",
        "::1",
        "fe80::1",
        "fd00::1",
        "fec0::1",
        "::ffff:10.0.0.1",
        "64:ff9b::a00:1",
        "2002:a00:1::",
    ],
)
async def test_a_name_with_any_private_answer_is_refused(address):
    with pytest.raises(PrivateAddress):
        await Guard(Table(PUBLIC, address), ()).resolve("hub.test")


@pytest.mark.parametrize("host", ["127.0.0.1", "127.1", "2130706433", "::1", "::ffff:127.0.0.1"])
def test_a_private_address_is_refused_however_it_is_spelt(host):
    with pytest.raises(PrivateAddress):
        Guard(Table(), ()).check_literal(host)


@pytest.mark.parametrize(("address", "allowed"), [(PUBLIC, []), ("10.1.2.3", ["HUB.test"]), ("10.1.2.3", ["10.1.2.3"])])
async def test_public_and_allowed_addresses_pass(address, allowed):
    assert await Guard(Table(address), allowed).resolve("hub.test") == [{"host": address}]
