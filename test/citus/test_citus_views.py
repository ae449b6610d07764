"""Views, spells and one key's row on a distributed history table."""

from harness.database import call, rows, snapshot, value


def test_a_distributed_history(conn):
    conn.execute("DROP SCHEMA IF EXISTS past CASCADE")
    conn.execute("CREATE TABLE src AS SELECT id, 1::smallint AS v FROM generate_series(1, 20) AS id")
    conn.execute("SELECT create_distributed_table('src', 'id')")
    snapshot(conn, "src", "snap", "id", as_of="2026-03-01")
    assert value(conn, "SELECT count(*) FROM citus_tables WHERE table_name = 'snap'::regclass") == 1
    assert {row.outcome for row in call(conn, "scd2_create_views", "test", "past")} == {"done"}
    conn.execute("ALTER TABLE src ALTER v TYPE int")
    conn.execute("UPDATE src SET v = 40000 WHERE id = 7")
    snapshot(conn, "src", "snap", "id", as_of="2026-03-02")

    for moment, v in {"2026-03-01": 1, "": 40000}.items():
        conn.execute(f"SET scd2.as_of = '{moment}'")
        assert value(conn, "SELECT v FROM past.snap WHERE id = 7") == v
        assert value(conn, "SELECT max(v) FROM past.snap") == v
    assert value(conn, "SELECT max(v) FROM past.snap_current") == 40000
    assert rows(conn, "SELECT id FROM past.snap_versions WHERE version = 2") == [(7,)]
    assert value(conn, "SELECT v FROM scd2_as_of(NULL::snap, '2026-03-01', 7)") == 1
    assert value(conn, "SELECT count(*) FROM scd2_spells(NULL::snap, 'v')") == 21
    conn.execute("DROP SCHEMA past CASCADE")
