"""Benchmark of every page and command, on logs of 100,000 and 10 million requests."""
