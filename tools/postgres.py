"""A real PostgreSQL of one's own on a loopback port, for the tests, the benchmark and the drill."""

import base64
import glob
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

KEY = base64.urlsafe_b64encode(bytes(range(32))).decode()
PROGRAMS = os.pathsep.join([*sorted(glob.glob("/usr/lib/postgresql/*/bin"), reverse=True), os.environ["PATH"]])
# Waits for a line, or for the end of its input, which its parent's death brings too. A killed parent's `initdb` may
# still be writing, so the folder can take more than one try.
CLEAN_UP = """
trap '' HUP INT TERM
read -r _
"$1" stop --wait --mode=immediate --pgdata="$2"
for _ in 1 2 3 4 5; do rm -rf "$2" && exit; sleep 1; done
exit 1
"""


def reserve_port():
    """While this socket is open, its port is given to nobody else, and a server of ours can still listen on it."""
    reservation = socket.socket()
    reservation.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    reservation.bind(("127.0.0.1", 0))
    return reservation


class Postgres:
    """Use as a context manager. It ends with this process, even if that is killed.

    Its folder is made `inside` another, or among the temporary ones. `settings` are those of postgresql.conf.
    """

    def __init__(self, inside=None, **settings):
        self._inside, self._settings = inside, settings
        self._names = itertools.count(1)

    def __enter__(self):
        self._programs = Path(shutil.which("pg_ctl", path=PROGRAMS) or "PostgreSQL is not installed/pg_ctl").parent
        self.folder = Path(tempfile.mkdtemp(prefix="agentlog-postgres-", dir=self._inside))
        self._as = {"user": "postgres", "group": "postgres"} if os.geteuid() == 0 else {}  # it refuses to be root
        if self._as:
            shutil.chown(self.folder, **self._as)
        self._cleaner = subprocess.Popen(
            ["/bin/sh", "-c", CLEAN_UP, "sh", self._programs / "pg_ctl", self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd="/",
            start_new_session=True,
            **self._as,
        )
        self._reservation = reserve_port()
        self.port = self._reservation.getsockname()[1]
        self._run("initdb", "--no-sync", "--auth=trust", "--username=agentlog", "--encoding=UTF8", "--locale=C", ".")
        settings = {"port": self.port, "listen_addresses": "127.0.0.1", "unix_socket_directories": ""} | self._settings
        with (self.folder / "postgresql.conf").open("a") as file:
            file.writelines(f"{name} = '{value}'\n" for name, value in settings.items())
        self.start()
        return self

    def __exit__(self, *_):
        self._cleaner.communicate(b"\n")
        self._reservation.close()
        if self._cleaner.returncode:
            raise RuntimeError(f"{self.folder} could not be removed")

    def start(self):
        (self.folder / "postmaster.pid").unlink(missing_ok=True)  # a power cut can undo its removal
        self._run("pg_ctl", "start", "--wait", "--pgdata=.", "--log=server.log")

    def stop(self):
        """As in a crash: connections drop, and the next start recovers from the WAL."""
        self._run("pg_ctl", "stop", "--wait", "--pgdata=.", "--mode=immediate")

    def cpu_seconds(self):
        """Of all its processes, living and ended."""
        parent = (self.folder / "postmaster.pid").read_text().split()[0]
        ticks = 0
        for pid in [parent, *Path(f"/proc/{parent}/task/{parent}/children").read_text().split()]:
            with suppress(FileNotFoundError, ProcessLookupError):
                ticks += sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]))
        return ticks / os.sysconf("SC_CLK_TCK")

    def url(self, database):
        return f"postgresql://agentlog@127.0.0.1:{self.port}/{database}"

    def create(self, options=""):
        """The address of a new, empty database."""
        name = f"log{next(self._names)}"
        self.sql(self.url("postgres"), f"CREATE DATABASE {name} {options}")
        return self.url(name)

    def drop(self, url):
        self.sql(self.url("postgres"), f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")

    def sql(self, url, statement):
        return self._run("psql", "--no-psqlrc", "--tuples-only", "--no-align", "--command", statement, url)

    def dump(self, url):
        """Every row of every table, as text."""
        return self._run("pg_dump", "--data-only", url)

    def _run(self, program, *arguments):
        command = [self._programs / program, *arguments]
        # Clients can run as anyone, and a change of user makes Python copy this whole process first.
        user = {} if program in ("psql", "pg_dump") else self._as
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, env={}, **user)
        if done.returncode:
            raise RuntimeError(f"{program} failed: {done.stderr}")
        return done.stdout.strip()
