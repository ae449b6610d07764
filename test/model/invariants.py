"""The invariants that a table shows, checked on what the server holds and without the model's help."""

from itertools import pairwise

from model.values import evaluate


def check_table(history):
    ids = []
    for key, versions in history.versions.items():
        assert all(v.valid_to is not None for v in versions[:-1]), f"{key} is open before its last version"
        assert all(v.valid_to is None or v.valid_from < v.valid_to for v in versions), f"{key}: empty period"
        assert all(a.valid_to <= b.valid_from for a, b in pairwise(versions)), f"{key}: overlap"
        ids += [v.scd_id for v in versions]
    assert len(ids) == len(set(ids)), "an id is repeated"


def check_run(before, after, source, call):
    """A run keeps closed versions as they are, and ends a key's life only if the source says so."""
    rows = {}
    for row in source.rows:
        rows.setdefault(after.key_of(row), []).append(row)

    for key, old in before.versions.items():
        new = after.versions[key]
        for was, now in zip(old, new[: len(old)], strict=True):
            same_id = was.scd_id == now.scd_id or (was.tombstone and not now.tombstone)
            assert same_id and was.valid_from == now.valid_from, f"{key}: a version moved"
            if was.valid_to is not None:
                kept = was.values.items() <= now.values.items() and was.valid_to == now.valid_to
                assert kept, f"{key}: a closed version changed"

        if key in rows:
            deleted = call.deleted_when and any(evaluate(call.deleted_when, row) for row in rows[key])
        else:
            deleted = call.hard_deletes != "ignore"
        if old[-1].valid_to is None and not deleted:
            assert new[-1].valid_to is None, f"{key} was closed, but not deleted"
            assert all(a.valid_to == b.valid_from for a, b in pairwise(new[len(old) - 1 :])), f"{key}: gap"
