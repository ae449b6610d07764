"""Plain reproductions of faults that the model-based test found."""

from harness.database import rows, snapshot, value


def test_recent_rows_reads_a_source_that_is_narrower_than_its_history(conn):
    conn.execute("CREATE TABLE src (id int, n numeric); INSERT INTO src VALUES (1, 1), (2, 1)")
    snapshot(conn, "src", "snap", "id")
    conn.execute("ALTER TABLE src ALTER n TYPE int")
    snapshot(conn, "src", "snap", "id")
    conn.execute("UPDATE src SET n = 2 WHERE id = 2")

    run = snapshot(conn, "src", "snap", "id")

    assert value(conn, "SELECT finder FROM scd2_runs WHERE run_id = %s", run.run_id) == "recent rows"
    assert rows(conn, "SELECT id, n FROM snap WHERE dbt_valid_to IS NULL ORDER BY id") == [(1, 1), (2, 2)]
