"""Load generation with wrk."""

import subprocess
import tempfile
from dataclasses import dataclass

from bench.gateway.baselines import RUN_ID

WRK_SCRIPT = """
wrk.method, wrk.body = "{method}", {body}
wrk.headers["Authorization"] = "Bearer {secret}"
wrk.headers["Content-Type"] = "application/json"
wrk.headers["X-Nodaro-Client"] = "sdk/1.17.0"
wrk.headers["User-Agent"] = "node"
wrk.headers["Accept"] = "*/*"
wrk.headers["Accept-Encoding"] = "gzip, deflate"
function done(summary, latency)
    print(summary.requests, summary.duration, latency:percentile(50), summary.errors.status)
end
"""
SCENARIOS = {
    "polling": ("GET", f"/v1/api/status/{RUN_ID}", "nil"),
    "counted runs": ("POST", "/v1/api/run", f'\'{{"workflowId":"{RUN_ID}"}}\''),
    "storm of 429s": ("GET", "/v1/api/workflows", "nil"),
}


@dataclass
class LoadResult:
    request_count: int
    requests_per_second: float
    median_microseconds: float
    cpu_microseconds: float


def run_wrk(target, scenario, *, secret, seconds, connections):
    method, path, body = SCENARIOS[scenario]
    with tempfile.NamedTemporaryFile("w", suffix=".lua") as script:
        script.write(WRK_SCRIPT.format(method=method, body=body, secret=secret))
        script.flush()
        cpu_before = sum(target.process.cpu_times()[:2])
        output = subprocess.check_output(
            [
                "wrk",
                "-t1",
                f"-c{connections}",
                f"-d{seconds}",
                "-s",
                script.name,
                target.url + path,
            ],
            text=True,
        )
        cpu_seconds = sum(target.process.cpu_times()[:2]) - cpu_before
    request_count, microseconds, median, error_count = map(float, output.splitlines()[-1].split())
    assert error_count == (request_count if scenario == "storm of 429s" else 0), output
    return LoadResult(
        int(request_count),
        request_count / microseconds * 1e6,
        median,
        cpu_seconds / request_count * 1e6,
    )
