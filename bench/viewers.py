"""Benchmark of the overview's polling, on a real `serve` with ten active tokens.

Prints the results, and fails if one misses its target. TEST_DATABASE_URL selects PostgreSQL.
"""

import http.client
import itertools
import shutil
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

import requests
from playwright.sync_api import sync_playwright

from dashboard.demo.sandbox.server import Sandbox
from tests.installation import Installation

PASSWORD = "correct horse battery staple"
TIME_ZONES = ["UTC", "Asia/Seoul", "America/Sao_Paulo"]
VIEWER_COUNT = 50
CPU_SAMPLE_SECONDS = 15
TIMED_REQUEST_COUNT = 20

TRANSFER_SIZE_SCRIPT = (
    "performance.getEntries().reduce((sum, entry) => sum + (entry.transferSize ?? 0), 0)"
)
WAIT_FOR_CHANGE_SCRIPT = """([id, before]) => new Promise((resolve, reject) => {
    setTimeout(reject, 15000, `The gauge stayed at ${before}.`);
    const check = () => {
        const used = document.querySelector(`#budget-${id} strong`)?.textContent;
        if (used > 0 && used !== before) resolve([used, Date.now() / 1000]);
        else requestAnimationFrame(check);
    };
    check();
})"""


@contextmanager
def repeat_in_background(*tasks):
    """Run each task repeatedly in its own thread. A task returns its next delay in seconds."""
    stop_event = threading.Event()

    def repeat_task(task):
        while not stop_event.wait(task()):
            pass

    with ThreadPoolExecutor(len(tasks)) as pool:
        futures = [pool.submit(repeat_task, task) for task in tasks]
        try:
            yield
        finally:
            stop_event.set()
    for future in futures:
        future.result()


def send_request(server, token, *, delay_seconds=0):
    requests.get(f"{server.gateway_url}/v1/api/workflows", headers=token.headers)
    return delay_seconds


def sign_in(install, server, role):
    email = f"{role}@example.com"
    install.run_command("adduser", email, "--role", role, "--password-stdin", stdin=PASSWORD)
    with requests.Session() as session:
        form = session.get(server.url)
        csrf = {"csrfmiddlewaretoken": session.cookies["tokendeck_csrf"]}
        session.post(form.url, {"login": email, "password": PASSWORD, **csrf})
        return session.cookies["tokendeck_session"]


def load_uncached_page(browser, url, session):
    page = browser.new_page(timezone_id="UTC")
    page.context.add_cookies([{"name": "tokendeck_session", "value": session, "url": url}])
    page.goto(url)
    return page, page.evaluate(TRANSFER_SIZE_SCRIPT) / 1000


def measure_display_latency(install, server, page, token):
    """Yield request-to-screen latencies. The delay varies to sample the whole poll cycle."""
    [(token_id,)] = install.execute_sql(f"SELECT id FROM tokens_token WHERE name = '{token.name}'")
    used = None
    for index in range(TIMED_REQUEST_COUNT):
        sent_at = time.time()
        send_request(server, token)
        used, shown_at = page.evaluate(WAIT_FOR_CHANGE_SCRIPT, [token_id, used])
        yield shown_at - sent_at
        time.sleep(0.75 * index / TIMED_REQUEST_COUNT)


def create_poller(server, session, zone):
    """Return a task that polls like a page. `requests` would use more CPU than the server."""
    connection = http.client.HTTPConnection(urlsplit(server.url).netloc)
    cookie = f"tokendeck_session={session}; tokendeck_zone={zone}"
    headers = {"Cookie": cookie, "Accept-Encoding": "gzip", "HX-Request": "true"}

    def poll_panels():
        connection.request("GET", "/overview/panels/", headers=headers)
        response = connection.getresponse()
        response.read()
        return float(response.headers["Poll-After"])

    return poll_panels


def simulate_viewers(server, sessions, *, viewer_count=VIEWER_COUNT):
    viewer_settings = itertools.cycle(itertools.product(sessions, TIME_ZONES))
    return repeat_in_background(
        *(create_poller(server, *next(viewer_settings)) for _ in range(viewer_count))
    )


def measure_cpu_percent(process):
    process.cpu_percent()
    time.sleep(CPU_SAMPLE_SECONDS)
    return process.cpu_percent()


def collect_measurements(install, sandbox):
    """Yield each measurement's name, value and target."""
    # One token per series of timings, so that no window ends during a series.
    timed_tokens = [sandbox.add_token(f"timed-{index}", rate_limit=120) for index in range(2)]
    active_tokens = [sandbox.add_token(f"busy-{index}", rate_limit=10) for index in range(8)]
    sandbox.add_invitations(sandbox.add_organization("Acme"), 150)
    install.connect_account(sandbox)
    server = install.start_server()
    sessions = [sign_in(install, server, role) for role in ("admin", "support")]
    web = server.find_child_process(server.url)

    with repeat_in_background(
        *(partial(send_request, server, token, delay_seconds=3) for token in active_tokens)
    ):
        yield "Web process, no viewers, % of a core", measure_cpu_percent(web), None
        with simulate_viewers(server, sessions):
            yield f"Web process, {VIEWER_COUNT} viewers, % of a core", measure_cpu_percent(web), 50

        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
            page, size = load_uncached_page(browser, f"{server.url}/tokens/1/", sessions[0])
            page.close()
            yield "First visit to a token’s page, KB", size, 150
            page, size = load_uncached_page(browser, server.url, sessions[0])
            yield "First visit to the overview, KB", size, 150
            single_viewer_latencies = list(
                measure_display_latency(install, server, page, timed_tokens[0])
            )
            with simulate_viewers(server, sessions):
                many_viewer_latencies = list(
                    measure_display_latency(install, server, page, timed_tokens[1])
                )
    yield "Request to screen, median, s", median(single_viewer_latencies), None
    yield "Request to screen, worst, s", max(single_viewer_latencies), 1.5
    yield f"Request to screen, {VIEWER_COUNT} viewers, worst, s", max(many_viewer_latencies), 1.5


def main():
    missed_targets = []
    with (
        tempfile.TemporaryDirectory() as directory,
        Sandbox(record_calls=False) as sandbox,
        Installation(Path(directory)) as install,
    ):
        for name, value, target in collect_measurements(install, sandbox):
            print(f"{name:<45}{value:8.2f}" + (f"  under {target}" if target else ""), flush=True)
            if target and value >= target:
                missed_targets.append(name)
    if missed_targets:
        sys.exit("Missed: " + "; ".join(missed_targets))


if __name__ == "__main__":
    main()
