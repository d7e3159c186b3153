"""Deduplication of form submissions, so that a double click equals one click."""
