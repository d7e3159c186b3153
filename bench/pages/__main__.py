"""Print the results, and fail if one misses its target. TEST_DATABASE_URL selects PostgreSQL."""

import argparse
import html
import math
import re
import sys
import time
from contextlib import suppress
from functools import partial
from pathlib import Path
from statistics import median
from urllib.parse import urljoin

import platformdirs

from bench.pages.installs import EMAIL, BenchmarkInstall, PageNotFoundError

SIZES = (100_000, 10_000_000)
MAX_TIME_RATIO = 1.5
COMMAND_ROUNDS = 4
EXPORT_ROW_COUNT = 1_000_000
MAX_MEMORY_GROWTH_MB = 20

# For each filter: a common value, a rare one, and one that matches nothing. Token 10 is revoked.
FILTERS = """
    token=1  token=8  token=9  token=10  token=none
    cause=token_budget  cause=video_imports  cause=invite_cap  cause=any
    status=200  status=401  status=418  status=4xx  status=none
    route=/v1/api/run  route=/v1/download-video  route=/v1/upload
    address=10.0.1.1  address=10.0.8.1  address=192.0.2.1
    client=client-1  client=client-8  client=nobody
    since=1h  since=7d  since=30d  until=3d  since=50h&until=48h  until=30d
    since=1h&token=1  since=1h&client=client-1  since=7d&route=/v1/api/run  since=10m
    token=1&status=429  token=8&status=429  token=9&status=200  token=2&cause=webhook
    status=200&route=/v1/api/run&client=client-1  token=10&status=200
    token=none&cause=dead_token&subject=ndr_0000  cause=gateway_failure&subject=gateway_timeout
"""
COMMANDS = (
    "status",
    "status --json",
    "requests --token token-8",
    "limit token-3 100; limit token-3 120",
    "smooth token-3 50; smooth token-3 0",
    "rotate token-3; rotate token-3 --undo",
    f"recover {EMAIL}",
    "rekey",
)
# In a time zone with a fractional-hour offset, a day's chart reads the per-minute rollups.
TIME_ZONES = ("Asia/Seoul", "Asia/Kolkata")
# A poll, or a link that only changes the query, such as a chart's period.
LINK_PATTERN = re.compile(r'data-poll="([^"]+)"|hx-get="([^"]+)"|href="(\?[^"]+)"')


class PageBenchmark:
    def __init__(self, new, small, large, *, rounds, name_pattern):
        self.small, self.large = small, large
        self.installs, self.rounds, self.name_pattern = (new, small, large), rounds, name_pattern
        self.ratios, self.missed_targets = [], []

    def compare_installs(self, name, action, *, rounds=None):
        """Time `action` on each install, in alternating order, and compare the best rounds."""
        if not re.search(self.name_pattern, name):
            return
        best_seconds = dict.fromkeys(self.installs, math.inf)
        for round_index in range(rounds or self.rounds):
            for install in reversed(self.installs) if round_index % 2 else self.installs:
                started_at = time.perf_counter()
                with suppress(PageNotFoundError):
                    action(install)
                    best_seconds[install] = min(
                        best_seconds[install], time.perf_counter() - started_at
                    )
        ratio = best_seconds[self.large] / best_seconds[self.small]
        self.ratios.append(ratio)
        times = "".join(
            f"{seconds * 1000:9.1f}".replace("inf", "  -") for seconds in best_seconds.values()
        )
        columns = f"{times}{ratio:7.2f}"
        self.check_target(ratio <= MAX_TIME_RATIO, f"{columns}  {name}")

    def check_target(self, is_met, line):
        print(f"{'ok    ' if is_met else 'MISSED'} {line}", flush=True)
        if not is_met:
            self.missed_targets.append(line)

    def measure_pages(self, paths):
        """Time each of `paths` that returns a page, then the URLs that it polls or links to."""
        skipped_paths = []
        for path in paths:
            # An export's duration depends on its size, so `measure_export` covers it.
            with self.small.get_response(path, stream=True) as response:
                is_page = (
                    response.status_code == 200 and "Content-Disposition" not in response.headers
                )
                assert response.status_code < 500, path
                if not is_page:
                    skipped_paths.append(path)
                    continue
                links = {
                    html.unescape("".join(groups)) for groups in LINK_PATTERN.findall(response.text)
                }
            self.measure_page(path)
            if not path.startswith("/requests/"):  # The filters cover these.
                linked_paths = {re.sub(r"/\d+/", "/1/", urljoin(path, link)) for link in links}
                paths += sorted(linked_paths - {*paths})
        print(f"       not pages: {' '.join(skipped_paths)}")

    def measure_page(self, path):
        self.compare_installs(path, lambda install: install.load_page(path))

    def measure_filters(self):
        for query in FILTERS.split():
            self.measure_page(f"/requests/?{query}")
        for query in ("", "token=1", "token=10", "token=2&cause=webhook"):
            self.measure_page(f"/requests/older/?{query}&at=2026-05-29T00:00:00Z")
            self.measure_page(f"/requests/new/?{query}&at=2026-06-01T12:30:28Z")
        for zone in TIME_ZONES:
            self.compare_installs(
                f"/requests/?since=1d in {zone}",
                partial(
                    BenchmarkInstall.load_page, path="/requests/?since=1d", tokendeck_zone=zone
                ),
            )

    def measure_commands(self):
        for command in COMMANDS:
            self.compare_installs(
                command,
                partial(BenchmarkInstall.run_commands, commands=command),
                rounds=COMMAND_ROUNDS,
            )
        self.compare_installs(
            "connect",
            lambda install: install.connect_account(install.sandbox),
            rounds=COMMAND_ROUNDS,
        )
        self.compare_installs(
            "start-up",
            lambda install: install.start_server("--only", "web").kill(),
            rounds=COMMAND_ROUNDS,
        )

    def measure_export(self):
        large = self.large
        if not re.search(self.name_pattern, "export"):
            return
        expected_row_count = min(EXPORT_ROW_COUNT, large.size)
        web_process = large.web.find_child_process(large.web.url)
        row_count, rss_samples, started_at = 0, [], time.perf_counter()
        with large.get_response("/requests/export/", stream=True) as response:
            for chunk in response.iter_content(2**20):
                row_count += chunk.count(b"\n")
                rss_samples.append(web_process.memory_info().rss / 2**20)
                if row_count > expected_row_count:
                    break
        rate, growth = (
            row_count / (time.perf_counter() - started_at),
            max(rss_samples) - rss_samples[0],
        )
        self.check_target(
            row_count > expected_row_count and growth < MAX_MEMORY_GROWTH_MB,
            f"exporting {row_count:,} rows at {rate:,.0f} rows/s adds {growth:.1f} MB",
        )


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.pages", description=__doc__)
    cache = platformdirs.user_cache_path("tokendeck-bench")
    parser.add_argument("--cache", type=Path, default=cache, help="directory of cached installs")
    parser.add_argument("--rounds", type=int, default=8, help="rounds per measurement")
    parser.add_argument("--sizes", type=int, nargs=2, default=SIZES, metavar=("SMALL", "LARGE"))
    parser.add_argument("--only", default="", help="regular expression for measurement names")
    options = parser.parse_args()
    new, small, large = (BenchmarkInstall(options.cache, size) for size in (0, *options.sizes))
    with new, small, large:
        for install in (new, small, large):
            paths = install.prepare_data()
            install.sign_in()
        bench = PageBenchmark(new, small, large, rounds=options.rounds, name_pattern=options.only)
        print("          new ms small ms large ms  ratio")
        bench.measure_pages(paths)
        bench.measure_filters()
        bench.measure_commands()
        bench.measure_export()
    if ratios := bench.ratios:
        print(f"{len(ratios)} timings: median ratio {median(ratios):.2f}, worst {max(ratios):.2f}")
    print(f"{len(bench.missed_targets)} missed")
    sys.exit(bool(bench.missed_targets))


main()
