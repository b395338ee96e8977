"""A client of the admin API."""

from agentlog.web.tokens import Role

TOKENS = tuple((role, f"{role.name}-token") for role in Role)


class Admin:
    """For a server that was started with `tokens=TOKENS`."""

    def __init__(self, server, token="admin-token"):
        self._server, self._headers = server, {"Authorization": f"Bearer {token}"}

    async def send(self, method, path, body=None):
        """The status and the body."""
        url = f"{self._server.url}/admin/v1/{path}"
        async with self._server.http.request(method, url, json=body, headers=self._headers) as response:
            return response.status, await response.json()

    async def get(self, path):
        return await self._expect("GET", path, None)

    async def post(self, path, body=None):
        return await self._expect("POST", path, body)

    async def patch(self, path, body):
        return await self._expect("PATCH", path, body)

    async def _expect(self, method, path, body):
        status, answer = await self.send(method, path, body)
        assert status in (200, 201), answer
        return answer
