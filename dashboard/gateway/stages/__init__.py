"""The stages of a request: authenticate, authorize, admit, select_upstream, forward, record."""
