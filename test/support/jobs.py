"""A small shop, and shorthands for its job."""

from harness.database import call, rows

SHOP = """
    CREATE SCHEMA shop;
    CREATE TABLE shop.orders (id int PRIMARY KEY, v text);
    CREATE TABLE shop.staff (id int PRIMARY KEY, name text, password text);
    INSERT INTO shop.orders VALUES (1, 'a'), (2, 'a');
    INSERT INTO shop.staff VALUES (1, 'n', 'secret');
"""
BOTH_DONE = {"orders": "done", "staff": "done"}


def track(conn, source="shop.*", target="history.*", **options):
    return call(conn, "scd2_track", source, target, **options)


def run_job(conn, **options):
    """Each table's row, by its name without the schema."""
    return {row.target.split(".", 1)[1]: row for row in call(conn, "scd2_run", **options)}


def outcomes(conn, **options):
    return {name: row.outcome for name, row in run_job(conn, **options).items()}


def alerts(conn):
    found = rows(conn, "SELECT target_name, alerts FROM scd2_status WHERE alerts <> '{}'")
    return {target.split(".", 1)[1]: raised for target, raised in found}


def leaks(conn, word="secret"):
    """The tables of schema history that hold the word."""
    tables = rows(conn, "SELECT format('history.%I', tablename) FROM pg_tables WHERE schemaname = 'history'")
    assert tables
    return [name for (name,) in tables if rows(conn, f"SELECT FROM {name} t WHERE t::text ~ '{word}'")]


def let_in(conn, role):
    conn.execute(f"""
        GRANT USAGE ON SCHEMA shop TO {role}; GRANT SELECT ON ALL TABLES IN SCHEMA shop TO {role};
        GRANT CREATE ON DATABASE {conn.info.dbname} TO {role}""")
