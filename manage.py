#!/usr/bin/env python
"""The `tokendeck` command, for use in a checkout."""

from dashboard.cli.main import main

if __name__ == "__main__":
    main()
