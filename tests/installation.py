"""A Tokendeck installation that runs real commands and processes in its own data directory."""

import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import uuid
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import urlsplit

import psutil
import psycopg
import requests

from dashboard.core import secret_keys
from tests.waiting import wait_until

PROJECT_ROOT = Path(__file__).parent.parent
TOKENDECK_COMMAND = [sys.executable, str(PROJECT_ROOT / "manage.py")]
POSTGRESQL_URL = os.environ.get("TEST_DATABASE_URL", "")
# Bypasses PgBouncer, if tests/pgbouncer.py started one.
DIRECT_POSTGRESQL_URL = os.environ.get("TEST_DIRECT_DATABASE_URL", POSTGRESQL_URL)


class Installation:
    """An installation with a new database: PostgreSQL if TEST_DATABASE_URL is set, else SQLite."""

    def __init__(self, directory, *, command=TOKENDECK_COMMAND, postgresql=bool(POSTGRESQL_URL)):
        self.directory = directory
        self.data_directory = directory / "data"
        self.command = command
        self.environment = {**os.environ, "TOKENDECK_DATA_DIR": str(self.data_directory)}
        self.environment.pop("PYTHONDONTWRITEBYTECODE", None)  # Cache bytecode between commands.
        self.database_name = self.database_url = self.direct_database_url = ""
        self._servers = []
        directory.mkdir(exist_ok=True)
        if postgresql:
            self.database_name = f"install_{uuid.uuid4().hex}"
            self.database_url, self.direct_database_url = (
                f"{server.scheme}://{server.netloc}/{self.database_name}"
                for server in map(urlsplit, [POSTGRESQL_URL, DIRECT_POSTGRESQL_URL])
            )
            _execute_admin_sql(f"CREATE DATABASE {self.database_name}")
            self.environment["DATABASE_URL"] = self.database_url
            for key in (secret_keys.SECRET_KEY_SOURCE, secret_keys.ENCRYPTION_KEY_SOURCE):
                self.environment[key.setting] = key.generate()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for server in self._servers:
            server.kill()
        if self.database_name:
            _execute_admin_sql(f"DROP DATABASE {self.database_name} WITH (FORCE)")

    def run_unchecked(self, *arguments, stdin="", **settings):
        return subprocess.run(
            [*self.command, *map(str, arguments)],
            input=stdin,
            env={**self.environment, **settings},
            cwd=self.directory,
            capture_output=True,
            text=True,
            timeout=120,
        )

    def run_command(self, *arguments, **options):
        """Run a command, assert that it succeeds, and return its stdout."""
        result = self.run_unchecked(*arguments, **options)
        assert result.returncode == 0, result.stderr
        return result.stdout

    def run_failing_command(self, *arguments, **options):
        """Run a command, assert that it fails, and return its single line of stderr."""
        result = self.run_unchecked(*arguments, **options)
        assert result.returncode != 0, result.stdout
        [line] = result.stderr.splitlines()
        return line

    def connect_account(self, sandbox):
        arguments = [sandbox.url, "--email", sandbox.email, "--password-stdin"]
        return self.run_command("connect", *arguments, stdin=sandbox.password)

    def start_server(self, *arguments, command="serve"):
        server = ServerProcess(self, [command, "--port", "0", "--gateway-port", "0", *arguments])
        self._servers.append(server)
        server.wait_until_ready()
        return server

    def get_status(self):
        return json.loads(self.run_command("status", "--json"))

    def execute_sql(self, statement):
        with closing(self._open_database()) as database:
            cursor = database.execute(statement)
            rows = cursor.fetchall() if cursor.description else []
            database.commit()
            return rows

    def count_rows(self, table, where="TRUE"):
        return self.execute_sql(f"SELECT count(*) FROM {table} WHERE {where}")[0][0]

    @contextmanager
    def simulate_database_outage(self):
        """Drop and reject PostgreSQL connections, or hold SQLite's write lock, for the block."""
        if not self.database_name:
            with closing(self._open_database()) as database:
                database.execute("BEGIN IMMEDIATE")
                yield
            return
        _execute_admin_sql(f"ALTER DATABASE {self.database_name} ALLOW_CONNECTIONS false")
        _terminate_sessions(self.database_name)
        yield
        _execute_admin_sql(f"ALTER DATABASE {self.database_name} ALLOW_CONNECTIONS true")

    def copy_from(self, other):
        """Copy the data and keys of `other`, which is faster than migrating."""
        if not self.database_name:
            shutil.copytree(other.data_directory, self.data_directory)
            return
        _execute_admin_sql(f"DROP DATABASE {self.database_name} WITH (FORCE)")
        _terminate_sessions(other.database_name)  # PgBouncer keeps its connections open.
        _execute_admin_sql(f"CREATE DATABASE {self.database_name} TEMPLATE {other.database_name}")
        for key in (secret_keys.SECRET_KEY_SOURCE, secret_keys.ENCRYPTION_KEY_SOURCE):
            self.environment[key.setting] = other.environment[key.setting]

    def _open_database(self):
        if self.database_url:
            return psycopg.connect(self.direct_database_url)
        return sqlite3.connect(self.data_directory / "tokendeck.sqlite3", timeout=30)


class ServerProcess:
    """A running `serve`. `url` and `gateway_url` are None if `--only` excludes that server."""

    def __init__(self, install, arguments):
        self._only = arguments[-1] if "--only" in arguments else None
        self._log = install.directory / f"{uuid.uuid4().hex}.log"
        with self._log.open("w") as log:
            self.process = psutil.Popen(
                [*install.command, *arguments],
                env=install.environment,
                cwd=install.directory,
                stdout=log,
                stderr=log,
            )

    @property
    def output(self):
        return self._log.read_text()

    def wait_until_ready(self):
        self.url = self.gateway_url = None
        # The sockets listen before the URLs are printed, so these requests block until startup.
        if self._only != "web":
            self.gateway_url = self._wait_for_url("Gateway")
            requests.get(self.gateway_url, timeout=60)
        if self._only != "gateway":
            self.url = self._wait_for_url("Dashboard")
            requests.get(f"{self.url}/healthz", timeout=60).raise_for_status()

    def sign_in(self):
        """Create the first admin with the link that `serve` printed, and return its session."""
        session = requests.Session()
        welcome_url = f"{self.url}/welcome/"
        form = {
            "csrfmiddlewaretoken": session.get(welcome_url, timeout=60).cookies["tokendeck_csrf"],
            "secret": re.search(r"/welcome/#(\S+)", self.output)[1],
            "email": "admin@example.com",
            **dict.fromkeys(["password", "confirmation"], uuid.uuid4().hex),
        }
        assert session.post(welcome_url, form, allow_redirects=False, timeout=60).is_redirect
        return session

    def find_child_process(self, url):
        port = urlsplit(url).port
        [child] = [
            child
            for child in self.process.children()
            if any(connection.laddr.port == port for connection in child.net_connections())
        ]
        return child

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)

    def kill(self):
        with suppress(psutil.NoSuchProcess):
            for process in [self.process, *self.process.children()]:
                process.kill()
        self.process.wait()

    def _wait_for_url(self, label):
        def find_url():
            assert self.process.poll() is None, self.output
            return re.search(rf"{label}:\s+(http://[^/\s]+)", self.output)

        return wait_until(find_url, timeout_seconds=90)[1]


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def _terminate_sessions(database_name):
    _execute_admin_sql(
        f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{database_name}'"
    )


def _execute_admin_sql(statement):
    with psycopg.connect(DIRECT_POSTGRESQL_URL, autocommit=True) as database:
        database.execute(statement)
