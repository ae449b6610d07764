"""scd2_snapshot agrees with the reference model, whatever happens between runs."""

import pytest

from model import server
from model.driver import explore
from model.reference import COUNTS, Call, snapshot
from model.steps import Everything, SteadyJob


def test_runs_agree_with_the_model(database):
    reach = {"finder recent rows": 400, "finder fingerprint": 400}
    reach |= {f"runs with {name}": 10 for name in COUNTS}
    reach |= {f"refused {state}": 0 for state in ("22023", "23000", "23502", "23505", "55000")}
    explore(Everything, database, runs=3000, reach=reach)


def test_recent_rows_misses_no_change(database):
    explore(SteadyJob, database, runs=3000, reach={"finder recent rows": 2000})


@pytest.mark.parametrize(
    "options",
    [
        {"source": "src", "hard_deletes": "new_record"},
        {"source": "SELECT * FROM src WHERE id > 0", "hard_deletes": "invalidate"},
        {"source": "feed", "strategy": "timestamp", "cols": ("u",), "on_duplicate": "latest"},
        {"source": "feed", "updated_at": "u", "cols": ("v",), "on_duplicate": "sequence"},
    ],
    ids=["table", "query", "latest", "sequence"],
)
def test_runs_that_outgrow_their_memory_agree_with_the_model(database, options):
    call = Call(key=("id",), deleted_when="gone", **options)
    edits = [
        "INSERT INTO src SELECT i, 'a', '2024-01-01', false FROM generate_series(1, 25000) i",
        """DELETE FROM src WHERE id % 101 = 0;
           UPDATE src SET v = 'b', u = '2024-01-02', gone = id % 2 = 0 WHERE id % 37 = 0""",
        """INSERT INTO src SELECT i, 'a', '2024-01-01', false FROM generate_series(101, 26000, 101) i;
           UPDATE src SET v = 'c', u = '2024-01-03', gone = false WHERE id % 3 = 0""",
    ]
    history = None
    with server.connect(database) as conn:
        conn.execute("""
            CREATE TABLE src (id int, v text, u timestamp, gone bool);
            CREATE TABLE feed (LIKE src);
            SET maintenance_work_mem = '1MB'; SET log_temp_files = 0; SET client_min_messages = log""")
        messages = []
        conn.add_notice_handler(lambda notice: messages.append(notice.message_primary))
        for edit in edits:
            conn.execute(f"{edit}; INSERT INTO feed TABLE src EXCEPT TABLE feed")
            messages.clear()
            result = server.call_snapshot(conn, "snap", call)
            expected = snapshot(history, server.read_source(conn, call.source), call, result.run_at, "UTC")
            history = expected.history
            assert {name: getattr(result, name) for name in COUNTS} == expected.counts
            differs = server.read_history(conn, "snap", history) != history
            assert not differs
        assert any(message.startswith("temporary file") for message in messages)
