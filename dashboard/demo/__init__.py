"""`tokendeck demo`: the real product on a mock Nodaro, with sample history and traffic."""
