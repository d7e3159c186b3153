"""Real processes with a full disk, a held write lock and a deleted database file."""

import errno
import re
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import requests

from tests.installation import POSTGRESQL_URL
from tests.waiting import wait_until

POLL_INTERVAL_SECONDS = 1

pytestmark = pytest.mark.skipif(bool(POSTGRESQL_URL), reason="These are faults of SQLite's file.")


class SmallDisk:
    """A tmpfs on the data directory, in a mount namespace that the installation's commands join."""

    def __init__(self, install):
        directory = install.data_directory
        script = 'mount -t tmpfs -o size=16m tmpfs "$0" && echo mounted && exec cat'
        self.process = subprocess.Popen(
            [shutil.which("unshare"), "--map-root-user", "--mount", "sh", "-c", script, directory],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        if not self.process.stdout.readline():
            pytest.skip("A tmpfs needs user namespaces.")
        mounted_directory = Path(f"/proc/{self.process.pid}/root{directory}")
        shutil.copytree(directory, mounted_directory, dirs_exist_ok=True)
        self.filler = mounted_directory / "filler"
        options = ["--user", "--mount", "--preserve-credentials", f"--wd={install.directory}"]
        install.command = ["nsenter", f"--target={self.process.pid}", *options, *install.command]

    def fill_disk(self):
        with self.filler.open("ab", buffering=0) as file, pytest.raises(OSError) as raised:  # noqa: PT011, PT012
            while True:
                file.write(bytes(4096))
        assert raised.value.errno == errno.ENOSPC


@pytest.fixture
def small_disk(install):
    disk = SmallDisk(install)
    with disk.process:
        yield disk


def wait_for_readiness(server, expected):
    wait_until(lambda: requests.get(f"{server.url}/readyz", timeout=10).text == f"{expected}\n")


def submit_form(session, url, **fields):
    page = session.get(url, timeout=30)
    csrf_token = re.search(r'name="csrfmiddlewaretoken" value="(\w+)"', page.text)[1]
    return session.post(url, {"csrfmiddlewaretoken": csrf_token, **fields}, timeout=60)


def assert_leaks_reach_nodaro(install, server, session, tokens):
    by_page, by_command = tokens
    page = session.get(f"{server.url}/tokens/", timeout=30)
    pk = re.search(rf'href="/tokens/(\d+)/"[^>]*>\s*{by_page.name}', page.text)[1]
    response = submit_form(session, f"{server.url}/rotations/leak/{pk}/")
    assert not by_page.is_active
    assert "is disabled at Nodaro, but this could not be recorded" in response.text

    result = install.run_unchecked("rotate", by_command.name, "--leaked")
    assert not by_command.is_active
    assert "is disabled at Nodaro, but this could not be recorded" in result.stderr
    assert (result.returncode, result.stdout) == (1, "")


@pytest.fixture
def leaked_tokens(sandbox):
    return [sandbox.add_token(name) for name in ("first-leak", "second-leak")]


def test_full_disk_allows_start_reads_and_containment(install, leaked_tokens, token, small_disk):
    server = install.start_server()
    session = server.sign_in()
    wait_for_readiness(server, "ok")
    server.stop()

    for _ in range(2):  # Another program takes whatever space a command leaves free.
        small_disk.fill_disk()
        assert token.name in install.run_command("status")
    server = install.start_server()

    wait_for_readiness(server, "disk_full")
    assert "Not ready: disk_full" in server.output
    assert "disk is full." in session.get(server.url, timeout=30).text
    assert session.get(f"{server.url}/static/js/page.js", timeout=30).ok
    assert requests.get(f"{server.gateway_url}/readyz", timeout=30).ok
    assert requests.get(f"{server.gateway_url}/v1/me", headers=token.headers, timeout=30).ok
    response = submit_form(
        requests.Session(), f"{server.url}/auth/login/", login="admin@example.com", password="x"
    )
    assert (response.status_code, "could not be recorded" in response.text) == (503, True)
    assert_leaks_reach_nodaro(install, server, session, leaked_tokens)

    small_disk.filler.unlink()
    wait_for_readiness(server, "ok")
    assert "disk is full." not in session.get(server.url, timeout=30).text
    assert "Ready again" in server.output
    assert "Traceback" not in server.output


def test_write_lock_blocks_no_page_or_containment(install, leaked_tokens, token):
    server = install.start_server()
    session = server.sign_in()
    poll_path, page_paths = "/overview/panels/", ["/", "/tokens/", "/requests/"]

    def measure_slowest_response(paths, duration_seconds):
        """Request `paths` at least once, and every second for `duration_seconds`."""
        deadline, durations = time.monotonic() + duration_seconds, []
        while True:
            for path in paths:
                response = requests.get(server.url + path, cookies=session.cookies, timeout=30)
                assert (response.status_code, response.history) == (200, [])
                durations.append(response.elapsed.total_seconds())
            if time.monotonic() >= deadline:
                return max(durations)
            time.sleep(POLL_INTERVAL_SECONDS)

    measure_slowest_response([poll_path, *page_paths], 0)  # Compiles the templates.
    with install.simulate_database_outage(), ThreadPoolExecutor(17) as tabs:
        paths_by_tab = [page_paths, *[[poll_path]] * 16]
        # A page that waited for the lock would take SQLite's timeout of 15 s.
        slowest_seconds = max(tabs.map(measure_slowest_response, paths_by_tab, [8] * 17))
        assert slowest_seconds < 8
        wait_for_readiness(server, "database_locked")
        assert token.name in install.run_command("status")
        assert_leaks_reach_nodaro(install, server, session, leaked_tokens)

    wait_for_readiness(server, "ok")


def test_deleted_database_file_fails_readiness_until_restored(install, token):
    server = install.start_server()
    session = server.sign_in()
    wait_for_readiness(server, "ok")
    path = install.data_directory / "tokendeck.sqlite3"
    other_link = install.directory / "database"
    other_link.hardlink_to(path)

    path.unlink()

    wait_for_readiness(server, "database_missing")
    assert "Not ready: database_missing" in server.output
    assert "The database file was deleted" in session.get(server.url, timeout=30).text
    assert requests.get(f"{server.gateway_url}/readyz", timeout=30).ok
    assert not path.exists()

    other_link.rename(path)
    wait_for_readiness(server, "ok")
    assert "The database file was deleted" not in session.get(server.url, timeout=30).text
