"""People, as a config file names them and as they call the server."""

PEOPLE = [
    {"name": name, "role": role, "token": f"{name}-own-token"}
    for name, role in (("ada", "admin"), ("olga", "operator"), ("omar", "operator"), ("uma", "user"))
]


def bearer(name):
    return {"Authorization": f"Bearer {name}-own-token"}


async def sign_in(server, token):
    """The headers of a browser that has signed in to the console."""
    async with server.http.post(f"{server.url}/console/sign-in", data={"token": token}, allow_redirects=False) as page:
        return {"Cookie": page.headers["Set-Cookie"].split(";")[0]}


async def status_of(server, path, headers):
    async with server.http.get(server.url + path, headers=headers, allow_redirects=False) as response:
        return response.status
