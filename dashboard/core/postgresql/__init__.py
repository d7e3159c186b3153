"""The PostgreSQL backend. Django loads it from `base.py`."""
