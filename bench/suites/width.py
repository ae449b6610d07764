"""Other keys, columns, sources, settings and ways to call, each with 1% changed."""

from dataclasses import replace

from bench.race import comparison, race
from bench.report import Table
from bench.session import TUNED, Bench
from bench.workload import MIXED_COLUMNS, Workload

ROWS = 300_000
GOALS = {"dbt": 8, "sql": 2}

UUID_KEY = {**MIXED_COLUMNS, "token": "md5(n::text)::uuid"}
TEXT_KEY = {**MIXED_COLUMNS, "shop": "'shop-' || n % 50", "code": "'order-' || n / 50"}
FILLERS = ("(n + {})::int", "'value ' || n % (100 + {})", "n * 0.5::float8 + {}", "(n + {}) % 2 = 0")
WIDE = {**MIXED_COLUMNS, **{f"c{i}": FILLERS[i % 4].format(i) for i in range(200 - len(MIXED_COLUMNS))}}
DOCUMENT = {
    **MIXED_COLUMNS,
    "document": "(SELECT jsonb_object_agg('field ' || i, md5(n || '/' || i)) FROM generate_series(1, 200) i)",
}
WITH_CRON = {**TUNED, "shared_preload_libraries": "pg_cron"}

WORKLOADS = [
    Workload("timestamp", "timestamp strategy", ROWS, strategy="timestamp"),
    Workload("uuid", "uuid key", ROWS, columns=UUID_KEY, key=("token",)),
    Workload("composite", "key of two text columns", ROWS, columns=TEXT_KEY, key=("shop", "code")),
    Workload("wide", "200 columns", 50_000, columns=WIDE),
    Workload("jsonb", "a 10 kB jsonb value in each row", 10_000, columns=DOCUMENT),
    Workload("view", "source is a view", ROWS, source="view"),
    Workload("partitioned", "source has 8 partitions", ROWS, source="partitioned"),
    Workload("sequence", "a log of 10 events per key", 1_000_000, source="log", strategy="timestamp"),
    Workload("defaults", "the server's default settings", ROWS, settings={}),
    Workload("through-dbt", "called by the dbt package", ROWS, called_through="dbt"),
    Workload(
        "through-cron", "one pg_cron job", ROWS, called_through="pg_cron", settings=WITH_CRON, max_repeats=1
    ),
]


def run(bench: Bench) -> Table:
    available = {
        "sql": True,
        "dbt": True,
        "pg_cron": bench.installation.has_extension("pg_cron"),
    }
    wanted = [workload for workload in WORKLOADS if bench.wants(workload.name)]
    runnable = [
        w if w.source == "log" else replace(w, goals=GOALS) for w in wanted if available[w.called_through]
    ]
    table = comparison("Width", [race(bench, workload) for workload in runnable])
    table.notes += [
        f"Skipped {w.name}: it is not installed." for w in wanted if not available[w.called_through]
    ]
    return table
