"""The SQL that an expert would write for one known table. It checks nothing that it can assume.

Its only index is the unique one on the open versions' keys: any other would slow its writes.
A workload may ask for both of scd2's.
"""

from bench.workload import Workload


class Handwritten:
    def __init__(self, workload: Workload, target: str) -> None:
        self.workload = workload
        self.target = target
        self.key = ", ".join(workload.key)
        self.columns = ", ".join(workload.columns)
        self.start = "updated_at" if workload.strategy == "timestamp" else "now()"
        self.open_versions = f"(SELECT ctid AS old, * FROM {target} WHERE dbt_valid_to IS NULL)"
        self.same_key = " AND ".join(f"s.{part} = h.{part}" for part in workload.key)
        self.is_new = f"h.{workload.key[0]} IS NULL"
        self.is_gone = f"s.{workload.key[0]} IS NULL"
        if workload.strategy == "timestamp":
            self.differs = "s.updated_at > h.dbt_updated_at"
        else:
            tracked = [name for name in workload.columns if name not in workload.key]
            self.differs = " OR ".join(f"s.{name} IS DISTINCT FROM h.{name}" for name in tracked)

    def first_load(self) -> str:
        indexes = self.index()
        if self.workload.same_indexes:
            indexes += f"; CREATE INDEX ON {self.target} ({self.key}, dbt_valid_from)"
        return f"CREATE TABLE {self.target} AS {self._versions(self.workload.relation)}; {indexes}"

    def index(self) -> str:
        return f"CREATE UNIQUE INDEX ON {self.target} ({self.key}) WHERE dbt_valid_to IS NULL"

    def later_runs(self) -> dict[str, str]:
        """Rival ways to write a run. Which is fastest depends on the data and the server."""
        source = self.workload.relation
        new_or_changed = f"""
            SELECT h.old, s.* FROM {source} s LEFT JOIN {self.open_versions} h ON {self.same_key}
            WHERE {self.is_new} OR {self.differs}
        """
        if self.workload.source == "log":
            return {"left join": self._staged(new_or_changed)}

        full_join = f"""
            SELECT h.old, s.* FROM {source} s FULL JOIN {self.open_versions} h ON {self.same_key}
            WHERE {self.is_new} OR {self.is_gone} OR {self.differs}
        """
        # Two joins can run in parallel on every server version, which a full join cannot.
        add_gone = f"""
            CREATE TEMP TABLE gone ON COMMIT DROP AS
            SELECT old FROM {self.open_versions} h
            WHERE NOT EXISTS (SELECT FROM {source} s WHERE {self.same_key});
            INSERT INTO changes SELECT old FROM gone
        """
        return {
            "full join": self._one_statement(full_join),
            "full hash join": f"SET LOCAL enable_mergejoin = off; {self._one_statement(full_join)}",
            "left and anti join": self._staged(f"{new_or_changed}; {add_gone}"),
        }

    def _one_statement(self, changes: str) -> str:
        # Reading "closed" makes the update finish before the first insert meets the unique index.
        return f"""
            WITH changes AS MATERIALIZED ({changes}), closed AS ({self._close()} RETURNING 1)
            {self._insert()} AND (SELECT count(*) FROM closed) >= 0
        """

    def _staged(self, changes: str) -> str:
        return f"CREATE TEMP TABLE changes ON COMMIT DROP AS {changes}; {self._close()}; {self._insert()}"

    def _close(self) -> str:
        by_ctid = "h.ctid = ANY (ARRAY(SELECT old FROM changes WHERE old IS NOT NULL))"
        if self.workload.strategy == "check":
            return f"UPDATE {self.target} h SET dbt_valid_to = now() WHERE {by_ctid}"
        return f"""
            UPDATE {self.target} h SET dbt_valid_to = coalesce(c.at, localtimestamp)
            FROM (SELECT old, min(updated_at) AS at FROM changes GROUP BY old) c
            WHERE {by_ctid} AND h.ctid = c.old
        """

    def _insert(self) -> str:
        return (
            f"INSERT INTO {self.target} {self._versions('changes')} WHERE {self.workload.key[0]} IS NOT NULL"
        )

    def _versions(self, relation: str) -> str:
        end = f"nullif({self.start}, {self.start})"
        if self.workload.source == "log":
            end = f"lead(updated_at) OVER (PARTITION BY {self.key} ORDER BY updated_at)"
        # The subquery turns the run time into text once, not once per row.
        start_text = "updated_at" if self.workload.strategy == "timestamp" else "(SELECT now()::text)"
        return f"""
            SELECT {self.columns}, md5(concat_ws('|', {self.key}, {start_text})) AS dbt_scd_id,
                   {self.start} AS dbt_updated_at, {self.start} AS dbt_valid_from, {end} AS dbt_valid_to
            FROM {relation}
        """


def small_batch(batch: str, target: str, scope: str | None) -> str:
    """A run for a few rows of (id, region, v, note), which finds their versions through the index."""
    deletion = f"""
        UPDATE {target} h SET dbt_valid_to = now()
        WHERE dbt_valid_to IS NULL AND {scope} AND NOT EXISTS (SELECT FROM {batch} s WHERE s.id = h.id)
    """
    return f"""
        WITH changes AS MATERIALIZED (
            SELECT h.ctid AS old, s.* FROM {batch} s
            LEFT JOIN {target} h ON h.id = s.id AND dbt_valid_to IS NULL
            WHERE h.id IS NULL OR (s.region, s.v, s.note) IS DISTINCT FROM (h.region, h.v, h.note)
        ), closed AS (
            UPDATE {target} SET dbt_valid_to = now()
            WHERE ctid = ANY (ARRAY(SELECT old FROM changes)) RETURNING 1
        )
        INSERT INTO {target} SELECT id, region, v, note, md5(id || '|' || (SELECT now()::text)), now(), now()
        FROM changes WHERE (SELECT count(*) FROM closed) >= 0;
        {deletion if scope else ""}
    """
