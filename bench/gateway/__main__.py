"""Print the results, and fail if one misses its target. TEST_DATABASE_URL selects PostgreSQL."""

import argparse
import asyncio
import os
import sys
import tempfile
import time
from contextlib import ExitStack
from operator import truediv
from pathlib import Path
from statistics import median
from urllib.parse import urlsplit

from bench import viewers
from bench.gateway import baselines, load, memory
from dashboard.demo.sandbox.server import Sandbox
from tests.installation import Installation
from tests.waiting import wait_until

CONNECTION_COUNT = 50


class GatewayBenchmark:
    def __init__(self, stack, *, seconds, rounds):
        self.seconds, self.rounds = seconds, rounds
        self.missed_targets = []
        self.response_count = 0
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        sandbox = stack.enter_context(Sandbox(record_calls=False))
        self.secret = sandbox.add_token("checkout").secret
        self.install = stack.enter_context(Installation(directory / "tokendeck"))
        self.install.connect_account(sandbox)
        self.direct = stack.enter_context(baselines.run_upstream(directory, sandbox))
        self.nginx = stack.enter_context(baselines.run_nginx_proxy(directory, self.direct))
        self.caddy = stack.enter_context(baselines.run_caddy_proxy(directory, self.direct))
        self.gateway = self.start_gateway(self.direct.url)

    def start_gateway(self, api_url):
        self.install.execute_sql(f"UPDATE connection_connection SET api_url = '{api_url}'")
        server = self.install.start_server("--only", "gateway")
        process = server.find_child_process(server.gateway_url)
        for thread in process.threads():
            os.sched_setaffinity(thread.id, [baselines.PROXY_CORE])
        return baselines.BenchmarkTarget("Tokendeck", urlsplit(server.gateway_url).port, process)

    def compare_targets(self, scenario, targets, *, connections):
        """Return each target's median round. Rounds are interleaved to spread out system noise."""
        options = {"secret": self.secret, "seconds": self.seconds, "connections": connections}
        results = {target.name: [] for target in targets}
        for target in targets * self.rounds:
            results[target.name].append(load.run_wrk(target, scenario, **options))
        self.response_count += sum(result.request_count for result in results["Tokendeck"])
        return {
            name: sorted(rounds, key=lambda result: result.requests_per_second)[len(rounds) // 2]
            for name, rounds in results.items()
        }

    def check_target(self, is_met, description):
        print(f"  {'ok    ' if is_met else 'MISSED'} {description}", flush=True)
        if not is_met:
            self.missed_targets.append(description)

    def measure_throughput(self):
        targets = [self.direct, self.nginx, self.caddy, self.gateway]
        for scenario in load.SCENARIOS:
            results = self.compare_targets(scenario, targets, connections=CONNECTION_COUNT)
            print_results(f"{scenario}, {CONNECTION_COUNT} connections", results)
            ratio = results["Tokendeck"].requests_per_second / results["Caddy"].requests_per_second
            self.check_target(ratio >= 0.5, f"{ratio:.2f} of Caddy's throughput (at least 0.5)")

            results = self.compare_targets(scenario, targets, connections=1)
            print_results(f"{scenario}, one connection", results)
            ratio = results["Tokendeck"].median_microseconds / results["Caddy"].median_microseconds
            self.check_target(ratio <= 2, f"{ratio:.2f} times Caddy's median latency (at most 2)")

    def measure_ingestion(self):
        """Measure how fast the web process ingests the batches that the gateway has stored."""
        self.web = self.install.start_server("--only", "web")
        started_at, initial_row_count = time.monotonic(), self.install.count_rows("traffic_request")
        wait_until(lambda: not self.install.count_rows("traffic_batch"), timeout_seconds=1800)
        row_count = self.install.count_rows("traffic_request")
        print("\ningestion")
        if row_count > initial_row_count:  # A short backlog is ingested before the timer starts.
            rate = (row_count - initial_row_count) / (time.monotonic() - started_at)
            print(f"  the web process indexes and rolls up {rate:,.0f} rows/s")
        # wrk does not count the requests that are open when it stops.
        self.check_target(
            row_count >= self.response_count,
            f"{row_count:,} rows for {self.response_count:,} responses",
        )

    def measure_dashboard_impact(self):
        """Measure latency with dashboards open. They also slow wrk, so Caddy is the control."""
        options = {"secret": self.secret, "seconds": self.seconds + 1, "connections": 1}

        def measure_latencies():
            results = [
                load.run_wrk(target, "polling", **options) for target in (self.gateway, self.caddy)
            ]
            return [result.median_microseconds for result in results]

        def measure_latency_ratios():
            baseline = measure_latencies()
            with viewers.simulate_viewers(self.web, [session], viewer_count=10):
                return map(truediv, measure_latencies(), baseline, strict=True)

        session = viewers.sign_in(self.install, self.web, "support")
        gateway_ratio, caddy_ratio = map(
            median, zip(*(measure_latency_ratios() for _ in range(self.rounds)), strict=True)
        )
        self.web.stop()
        print("\nten open dashboards")
        description = (
            f"median latency grows {gateway_ratio:.2f} times, and Caddy's {caddy_ratio:.2f} times"
        )
        self.check_target(gateway_ratio <= 1.1 * max(caddy_ratio, 1), description)

    def measure_memory(self):
        upstream = memory.MemoryBenchmarkUpstream()
        peaks = asyncio.run(
            memory.measure_memory(upstream, self.start_gateway(upstream.url), self.secret)
        )
        print("\nmemory")
        for name, (baseline, peak) in peaks.items():
            if "concurrent" in name:
                self.check_target(peak <= 250, f"{name} fit in {peak:.0f} MB (at most 250)")
            else:
                self.check_target(
                    peak - baseline < 20, f"a {name} adds {peak - baseline:.1f} MB (under 20)"
                )


def print_results(title, results):
    print(f"\n{title:34}{'requests/s':>12}{'median µs':>12}{'CPU µs/request':>16}")
    for name, result in results.items():
        columns = f"{result.requests_per_second:12,.0f}{result.median_microseconds:12,.0f}"
        print(f"  {name:32}{columns}{result.cpu_microseconds:16,.0f}")


def main():
    parser = argparse.ArgumentParser(prog="python -m bench.gateway", description=__doc__)
    parser.add_argument("--seconds", type=int, default=2, help="duration of each round")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    os.sched_setaffinity(0, baselines.OTHER_CORES)
    with ExitStack() as stack:
        bench = GatewayBenchmark(stack, seconds=options.seconds, rounds=options.rounds)
        bench.measure_throughput()
        bench.measure_ingestion()
        bench.measure_dashboard_impact()
        bench.measure_memory()
    sys.exit(bool(bench.missed_targets))


main()
