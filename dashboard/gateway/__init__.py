"""The gateway: a reverse proxy between API clients and Nodaro.

`app.py` runs each request through the modules of `stages/`. The terms used in this package:

- client: the program that calls the gateway. Its identity is the caller.
- upstream: Nodaro's API server.
- attempt: one transmission of a request to the upstream. Only a queued request has several.
- budget: a token's requests per minute. A counted request is one that spends it.
- failure: an error response that the gateway generates itself.
"""
