"""Cursors. Each holds a delivery's whole state, under a keyed digest, so resuming needs nothing stored."""

from base64 import urlsafe_b64decode, urlsafe_b64encode
from hmac import compare_digest
from typing import NamedTuple

import orjson

from agentlog.errors import Code, Refused
from agentlog.log.keys import Keys
from agentlog.web.mcp.rpc import RpcId


class Cursor(NamedTuple):
    run_id: str
    seq: int  # the delivery has shown everything up to this event
    rpc_id: RpcId
    progress_token: RpcId | None


class Cursors:
    """Makes the cursors of one delivery to one app."""

    __slots__ = ("_app_id", "_keys", "_stem")

    def __init__(self, keys: Keys, app_id: str, start: Cursor) -> None:
        client = urlsafe_b64encode(orjson.dumps([start.rpc_id, start.progress_token])).decode().rstrip("=")
        self._keys, self._app_id, self._stem = keys, app_id, f"{start.run_id}.{client}"

    def at(self, seq: int) -> bytes:
        text = f"{self._stem}.{seq}"
        return f"{text}.{self._keys.digest('cursor', f'{self._app_id}:{text}')}".encode()


def read_cursor(keys: Keys, app_id: str, cursor: str) -> Cursor:
    text, _, seal = cursor.rpartition(".")
    if not (cursor.isascii() and compare_digest(seal, keys.digest("cursor", f"{app_id}:{text}"))):
        raise Refused(Code.INVALID_CURSOR)
    run_id, client, seq = text.split(".")
    return Cursor(run_id, int(seq), *orjson.loads(urlsafe_b64decode(client + "==")))
