// scd2_undo(). It drops a run's boundaries from each key's timeline: see rules/timeline.h.
#include "admin/call.h"
#include "pg/transaction.h"
#include "runlog/past_run.h"
#include "store/timeline.h"
#include "table/lock.h"

extern "C" {
#include "access/relation.h"
#include "utils/acl.h"
}

namespace scd2::admin {
namespace {

using runlog::PastRun;

// The table's columns that have these names. If one has been renamed, any column may be it, except one that
// the table fills by itself, such as a surrogate key.
pg::Columns stored_columns(const table::History &history, const pg::Strings &names) {
    const bool all_found = std::ranges::all_of(
        names, [&](const char *name) { return pg::find_column(history.all_columns, name) >= 0; });
    Relation relation = relation_open(history.relid, NoLock);
    pg::Columns columns;
    for (const pg::Column &column : history.columns()) {
        const auto *attribute =
            TupleDescAttr(RelationGetDescr(relation), get_attnum(history.relid, column.name) - 1);
        if (pg::contains(names, column.name) ? !attribute->attgenerated
                                             : !all_found && !attribute->atthasdef && !attribute->attidentity)
            columns.push(column);
    }
    relation_close(relation, NoLock);
    return columns;
}

store::KeySet find_touched_keys(store::Scan &versions, const PastRun &run,
                                const runlog::LastingHash &hash_of) {
    store::KeySet touched(run.changes);
    versions.skim([&](pg::Values key, const Period &period, NullableDatum) {
        uint64 hash = run.needs_keys() ? hash_of(key) : 0;
        if (run.made(period.start, {&hash, 1}) || run.made(period.end, {&hash, 1}))
            touched.add(versions.hash(key));
    });
    return touched;
}

store::Tally plan(store::Scan &versions, const PastRun &run, const pg::Columns &compared,
                  store::Edits &edits) {
    const runlog::LastingHash hash_of(versions.key.values());
    const store::KeySet touched = find_touched_keys(versions, run, hash_of);
    const pg::Vec<int> positions =
        compared.map([&](const pg::Column &column) { return pg::find_column(edits.columns, column.name); });
    const auto equalities = compared.map([](const pg::Column &column) { return pg::Equality(column); });
    auto same = [&](const Version &a, const Version &b) {
        for (int i = 0; i < positions.size(); i++)
            if (!equalities[i](a.values[positions[i]], b.values[positions[i]]))
                return false;
        return true;
    };

    store::Tally tally;
    versions.each_key({.keys = &touched, .addresses = true, .columns = edits.columns},
                      [&](std::span<Version> of_key) {
                          pg::Vec<uint64> hashes;
                          for (const Version &version : of_key)
                              hashes.push_once(hash_of(version.key));
                          store::Timeline timeline(of_key);
                          timeline.drop_if([&](Timestamp boundary) { return run.made(boundary, hashes); });
                          // Where columns are overwritten or filled, the later row has the values that count.
                          timeline.settle(same, run.overwrites, edits, tally);
                      });
    return tally;
}

void undo(Call &call) {
    table::History history = call.open_target(ACL_UPDATE | ACL_DELETE);
    table::check_sees_all_rows(history.relid);
    if (table::may_read_all(history.relid) != true)
        aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_TABLE, get_rel_name(history.relid));
    check_adopted(history);
    LoggedCall logged("undo", history, call);
    // A copy of a table carries the id of the original, but has no share in its runs.
    if (!logged.memory.logged_at)
        history.layout.id = table::new_layout_id();
    table::Key key = history.key();

    pg::with_new_snapshot([&] {
        std::optional<Datum> given = call.arguments.value("run_id", INT8OID);
        PastRun run(history, given ? std::optional(DatumGetInt64(*given)) : std::nullopt);
        store::Scan versions(history, key);
        pg::Strings names = logged.memory.source_columns;
        names.append(run.compared_columns);
        const pg::Columns stored = stored_columns(history, names);
        store::Edits edits = call.edits(history, key, stored);
        const store::Tally tally = plan(versions, run, stored_columns(history, run.compared_columns), edits);
        if (!call.dry_run) {
            store::apply(edits, versions.progress);
            logged.memory.observed_at.reset(); // the next call finds it in the log
            logged.memory.written_at = run.written_at_without();
            run.mark_undone(logged.finish(edits.changed, edits.removed));
        }
        edits.end();
        call.result->add({pg::nullable(run.id), pg::nullable(tally.removed), pg::nullable(tally.extended),
                          pg::nullable(tally.reopened), pg::nullable(tally.merged)});
    });
}

} // namespace
} // namespace scd2::admin

SQL_FUNCTION(scd2_undo) {
    return scd2::admin::Call::run(fcinfo, scd2::admin::undo);
}
