"""Copying a SQLite installation to PostgreSQL."""
