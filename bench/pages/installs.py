"""Benchmark installs: empty, or with a week of requests that is cached between runs."""

import hashlib
import json
import re
import secrets
import shutil
import subprocess
import sys
import uuid
from urllib.parse import urlsplit

import requests

from dashboard.core import secret_keys
from dashboard.demo.sandbox.server import Sandbox
from tests.installation import POSTGRESQL_URL, PROJECT_ROOT, Installation, _execute_admin_sql

EMAIL = "admin@example.com"
PASSWORD = "correct horse battery staple"
METRICS_KEY = secrets.token_hex()
CACHED_APPS = ("tokens", "traffic")
"""The apps whose tables are slow to populate. Other tables are recreated on each run."""


class PageNotFoundError(Exception):
    """The page does not exist on an empty install, which has no incident or rotation."""


class BenchmarkInstall(Installation):
    def __init__(self, cache_directory, size):
        directory = cache_directory / f"{'postgresql' if POSTGRESQL_URL else 'sqlite'}-{size}"
        directory.mkdir(parents=True, exist_ok=True)
        super().__init__(
            directory, command=[sys.executable, "-m", "bench.pages.clock"], postgresql=False
        )
        self.size = size
        self.sandbox = Sandbox()
        self.name = f"bench_pages_{size}"
        self.environment |= {"PYTHONPATH": str(PROJECT_ROOT), "TOKENDECK_METRICS_KEY": METRICS_KEY}
        if POSTGRESQL_URL:
            server = urlsplit(POSTGRESQL_URL)
            self.database_url = f"{server.scheme}://{server.netloc}/{self.name}"
            self.environment["DATABASE_URL"] = self.database_url
            for key in (secret_keys.SECRET_KEY_SOURCE, secret_keys.ENCRYPTION_KEY_SOURCE):
                self.environment[key.setting] = key.generate()

    def __enter__(self):
        self.sandbox.__enter__()
        for number in range(1, 10):  # The week's tenth token is deleted.
            secret = f"ndr_{number:04x}{secrets.token_hex(30)}"
            token_id = str(uuid.UUID(int=number, version=4))
            self.sandbox.add_token(f"token-{number}", 120, id=token_id, secret=secret)
        self.sandbox.add_invitations(self.sandbox.add_organization("Acme"), 420)
        return self

    def __exit__(self, *exc_info):
        super().__exit__(*exc_info)
        self.sandbox.__exit__(*exc_info)

    def prepare_data(self):
        """Populate and connect the install. Return the page paths, or None if it is empty."""
        paths = self._populate_database() if self.size else self._reset_database()
        self.run_command("adduser", EMAIL, "--role", "admin", "--password-stdin", stdin=PASSWORD)
        self.connect_account(self.sandbox)
        self.call_function("scenario", "stop_jobs()")
        return paths

    def _populate_database(self):
        stamp_file, cache_key = self.directory / "stamp", _compute_cache_key()
        if not stamp_file.exists() or stamp_file.read_text() != cache_key:
            print(f"Building {self.size:,} requests in {self.directory}", flush=True)
            stamp_file.unlink(missing_ok=True)
            self._reset_database()
            self.call_function("sample_traffic", f"write_traffic({self.size})")
            stamp_file.write_text(cache_key)
        return json.loads(self.call_function("scenario", "create_scenario()"))

    def _reset_database(self):
        shutil.rmtree(self.data_directory, ignore_errors=True)
        if self.database_url:
            _execute_admin_sql(f"DROP DATABASE IF EXISTS {self.name}")
            _execute_admin_sql(f"CREATE DATABASE {self.name}")

    def call_function(self, module, call):
        """Run `call` from `module` of this package inside the install, and return its output."""
        code = f"from bench.pages import {module}; {module}.{call}"
        return subprocess.check_output(
            [*self.command, "shell", "--no-imports", "-c", code], env=self.environment, text=True
        )

    def run_commands(self, commands):
        for command in commands.split(";"):
            self.run_command(*command.split())

    def sign_in(self):
        self.web = self.start_server("--only", "web")
        self.session = requests.Session()
        form = self.session.get(self.web.url)
        csrf_token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', form.text)[1]
        fields = {"login": EMAIL, "password": PASSWORD, "csrfmiddlewaretoken": csrf_token}
        assert self.session.post(form.url, fields).url == f"{self.web.url}/"
        self.session.headers["Authorization"] = f"Bearer {METRICS_KEY}"
        # Bypass the overview's panel cache.
        self.session.headers["Cache-Control"] = "no-cache"

    def get_response(self, path, **options):
        return self.session.get(self.web.url + path, allow_redirects=False, **options)

    def load_page(self, path, **cookies):
        """Load `path`, following a redirect that adds a timestamp to the query."""
        response = self.session.get(self.web.url + path, cookies=cookies)
        if not self.size and response.status_code in (400, 404):
            raise PageNotFoundError
        assert (response.status_code, urlsplit(response.url).path) == (200, urlsplit(path).path), (
            path
        )


def _compute_cache_key():
    """Return a hash of the source files that determine the cached tables."""
    files = [
        path
        for app in CACHED_APPS
        for path in PROJECT_ROOT.glob(f"dashboard/{app}/migrations/0*.py")
    ]
    files.append(PROJECT_ROOT / "bench/pages/sample_traffic.py")
    lines = [line for path in sorted(files) for line in path.read_text().splitlines()]
    source = "".join(line for line in lines if not line.startswith("#"))
    return hashlib.sha256(source.encode()).hexdigest()
