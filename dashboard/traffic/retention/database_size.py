"""Database size measurement and reclamation of free space."""

from django.db import connection

from dashboard.core import bulk_sql

VACUUM_BATCH_SIZE = 500

# Row count times (header + average width) of each table and index. Assumes 70% index fill.
_LIVE_BYTES_SQL = """
    SELECT sum(greatest(c.reltuples, 0) * CASE c.relkind
        WHEN 'i' THEN (widths.total + 16) / 0.7 ELSE widths.total + 36 END)
    FROM pg_class c
    LEFT JOIN pg_index i ON i.indexrelid = c.oid
    JOIN pg_stat_user_tables t ON t.relid = coalesce(i.indrelid, c.oid)
    CROSS JOIN LATERAL (
        SELECT sum(s.avg_width * (1 - s.null_frac)) AS total
        FROM pg_attribute a JOIN pg_stats s USING (attname)
        WHERE a.attrelid = c.oid AND s.schemaname = t.schemaname AND s.tablename = t.relname
    ) widths
    WHERE t.schemaname = current_schema()
"""
_USER_TABLES_SQL = "FROM pg_stat_user_tables WHERE schemaname = current_schema()"


def compute_excess_bytes(max_bytes: int) -> int:
    """Return the bytes by which rows and indexes exceed `max_bytes`, excluding free space."""
    if connection.vendor == "sqlite":
        used_page_count = _query_integer("PRAGMA page_count") - _query_integer(
            "PRAGMA freelist_count"
        )
        return max(used_page_count * _query_integer("PRAGMA page_size") - max_bytes, 0)
    if _query_integer(f"SELECT sum(pg_total_relation_size(relid)) {_USER_TABLES_SQL}") <= max_bytes:
        return 0
    # PostgreSQL's files do not shrink after a DELETE, so estimate from fresh statistics.
    with connection.cursor() as cursor:
        tables = [
            table
            for table in connection.introspection.table_names()
            if table.startswith("traffic_")
        ]
        cursor.execute(f"ANALYZE {', '.join(tables)}")
    return max(_query_integer(_LIVE_BYTES_SQL) - max_bytes, 0)


def vacuum_free_pages() -> None:
    """Release SQLite's free pages in batches. PostgreSQL reuses its free space."""
    if connection.vendor != "sqlite" or not (
        free_page_count := _query_integer("PRAGMA freelist_count")
    ):
        return
    with connection.cursor() as cursor:
        for _ in range(0, free_page_count, VACUUM_BATCH_SIZE):
            # `execute` would stop after the first page.
            cursor.executescript(f"PRAGMA incremental_vacuum({VACUUM_BATCH_SIZE})")
            bulk_sql.yield_to_writers()
        cursor.execute("PRAGMA wal_checkpoint(PASSIVE)")


def _query_integer(query: str) -> int:
    with connection.cursor() as cursor:
        cursor.execute(query)
        return int(cursor.fetchone()[0] or 0)
