"""Single HTTP exchanges with a partner endpoint. Each raises `TryAgain` if a retry may succeed."""

import asyncio
import itertools
import ssl
from base64 import b64encode
from contextlib import suppress

import aiohttp
import orjson
from yarl import URL

from agentlog import __version__
from agentlog.client.retry import TryAgain
from agentlog.client.values import Json, Rejected
from agentlog.errors import Code, UserError
from agentlog.protocol import (
    CAPABILITIES,
    CLIENT_INFO,
    NAMED_BY,
    SESSION_VERSIONS,
    STATELESS_VERSION,
    TASKS,
    V1_PATH,
    V2_PATH,
    VERSION,
    wrap_header,
)
from agentlog.proxies import proxy_for
from agentlog.retry_after import retry_after

JSON, STREAM = "application/json", "text/event-stream"
CLIENT = {"name": "agentlog-client", "version": __version__}
# A stream has a heartbeat every 15 s by default, so this much silence means a dead connection.
TIMEOUT = aiohttp.ClientTimeout(sock_connect=10, sock_read=60)
_TRANSIENT_STATUSES = {408, 429, 500, 502, 503, 504}


class Connection:
    def __init__(self, url: str, app_id: str, secret: str, tls: ssl.SSLContext | None) -> None:
        address = URL(url)
        if address.scheme not in ("http", "https") or not address.host or address.user or address.password:
            raise ValueError("the URL must begin with http:// or https://, and hold no credentials")
        try:
            self._proxy = proxy_for(address)
        except UserError as error:
            raise ValueError(error) from None
        path = address.path.rstrip("/")
        self._url = address.with_path(path if path.endswith((V1_PATH, V2_PATH)) else path + V1_PATH)
        self.stateless = path.endswith(V2_PATH)
        self.session: str | None = None
        self._session_lock, self._ids = asyncio.Lock(), itertools.count(1)
        self._http = aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0, ssl=tls or True), timeout=TIMEOUT)
        # Not the session's own headers, since aiohttp shows those to a proxy.
        self._headers = {
            "Authorization": "Basic " + b64encode(f"{app_id}:{secret}".encode()).decode(),
            "MCP-Protocol-Version": STATELESS_VERSION if self.stateless else SESSION_VERSIONS[0],
        }

    async def close(self) -> None:
        try:
            if self.session:
                with suppress(TryAgain, Rejected, aiohttp.ClientError, TimeoutError):  # it also expires by itself
                    async with asyncio.timeout(2):
                        (await self._send("DELETE", self.session, {})).release()
        finally:
            await self._http.close()

    def new_request(self, method: str, params: Json, *, tasks: bool = False) -> Json:
        if self.stateless:
            capabilities: Json = {"extensions": {TASKS: {}}} if tasks else {}
            meta = {VERSION: STATELESS_VERSION, CAPABILITIES: capabilities, CLIENT_INFO: CLIENT}
            params = {**params, "_meta": params.get("_meta", {}) | meta}
        return {"jsonrpc": "2.0", "id": next(self._ids), "method": method, "params": params}

    async def request(self, method: str, params: Json, *, tasks: bool = False) -> Json:
        """The result of a request that needs no stream."""
        message = self.new_request(method, params, tasks=tasks)
        async with await self.post(message, await self.open_session()) as response:
            return result_of(parse_object(await response.read()))

    async def notify(self, method: str, params: Json, session: str | None) -> None:
        (await self.post({"jsonrpc": "2.0", "method": method, "params": params}, session)).release()

    async def open_session(self) -> str | None:
        """The session, opened if there is none. None under a protocol that has none."""
        async with self._session_lock:
            if not (self.session or self.stateless):
                params = {"protocolVersion": SESSION_VERSIONS[0], "capabilities": {}, "clientInfo": CLIENT}
                async with await self.post(self.new_request("initialize", params), None) as response:
                    result_of(parse_object(await response.read()))
                    session = response.headers.get("Mcp-Session-Id")
                await self.notify("notifications/initialized", {}, session)
                self.session = session
            return self.session

    async def post(self, message: Json, session: str | None, accept: str = JSON) -> aiohttp.ClientResponse:
        headers = {"Accept": accept, "Content-Type": JSON}
        if self.stateless:
            headers["Mcp-Method"] = message["method"]
            if parameter := NAMED_BY.get(message["method"]):
                headers["Mcp-Name"] = wrap_header(message["params"][parameter])
        return await self._send("POST", session, headers, orjson.dumps(message))

    async def resume(self, cursor: str, session: str | None) -> aiohttp.ClientResponse:
        return await self._send("GET", session, {"Accept": STREAM, "Last-Event-ID": cursor})

    async def _send(
        self, method: str, session: str | None, headers: dict[str, str], body: bytes | None = None
    ) -> aiohttp.ClientResponse:
        if session:
            headers["Mcp-Session-Id"] = session
        try:
            response = await self._http.request(
                method, self._url, headers=self._headers | headers, data=body, proxy=self._proxy, allow_redirects=False
            )
        except aiohttp.ClientHttpProxyError as refusal:  # its own text has the proxy's password
            raise TryAgain(f"the proxy answered HTTP {refusal.status}") from None
        if response.status < 300:
            return response
        async with response:
            error = parse_object(await response.read())
        code = str(error.get("code") or f"HTTP_{response.status}")
        if code == Code.INVALID_MCP_SESSION and session:
            if self.session == session:
                self.session = None
            raise TryAgain(code)
        if response.status in _TRANSIENT_STATUSES:
            raise TryAgain(code, retry_after(response.headers) or 0)
        raise Rejected(code, str(error.get("description") or response.reason))


def parse_object(data: bytes) -> Json:
    """Empty for anything but a JSON object, such as a proxy's error page."""
    with suppress(orjson.JSONDecodeError):
        if isinstance(value := orjson.loads(data), dict):
            return value
    return {}


def result_of(reply: Json) -> Json:
    if isinstance(result := reply.get("result"), dict):
        return result
    if isinstance(error := reply.get("error"), dict):
        raise Rejected(f"RPC_{error.get('code')}", str(error.get("message")))
    raise Rejected("INVALID_RESPONSE", "The server's reply is not MCP.")
