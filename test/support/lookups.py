"""An oracle for scd2_join."""

# The rows by which scd2_join differs from a join of scd2_as_of results, at each of the `boundaries`.
JOIN_FAULTS = """
    WITH moments AS (SELECT DISTINCT at FROM ({boundaries}) AS b (at) WHERE at < 'infinity'),
    joined AS (SELECT * FROM scd2_join(NULL::{a}, NULL::{b}, $${condition}$$)),
    actual AS (
        SELECT at, a::text, b::text FROM moments JOIN joined ON tstzrange(valid_from, valid_to) @> at
    ), expected AS (
        SELECT at, pairs.* FROM moments, LATERAL (
            SELECT a.*::text, b.*::text
            FROM scd2_as_of(NULL::{a}, at) AS a LEFT JOIN scd2_as_of(NULL::{b}, at) AS b ON {condition}
            OFFSET 0
        ) AS pairs
    )
    (SELECT 'extra', * FROM (TABLE actual EXCEPT ALL TABLE expected) AS rows) UNION ALL
    (SELECT 'missing', * FROM (TABLE expected EXCEPT ALL TABLE actual) AS rows) UNION ALL
    (SELECT 'empty', valid_from, a::text, b::text FROM joined WHERE valid_from >= valid_to)
"""
