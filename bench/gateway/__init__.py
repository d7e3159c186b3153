"""Benchmark of the gateway against a direct call, Caddy and nginx: `python -m bench.gateway`."""
