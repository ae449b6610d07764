// scd2_erase(): a key leaves the table, what is kept for undo, the remembered events, and the copies that
// repairs made.
#include "admin/matches.h"
#include "pg/transaction.h"
#include "runlog/jobs.h"
#include "store/budget.h"
#include "table/lock.h"

extern "C" {
#include "catalog/namespace.h"
#include "commands/defrem.h"
#include "utils/acl.h"
}

namespace scd2::admin {
namespace {

pg::Columns read_columns(const char *list, const table::History &history, const table::Key &key) {
    const pg::Columns all = history.columns();
    pg::Columns columns;
    for (const char *entry : pg::parse_list(list, all, "columns")) {
        const int position = pg::parse_expression(entry, all, "t", "columns").column();
        if (position < 0 || pg::find_column(key.inputs(), all[position].name) >= 0 ||
            get_attgenerated(history.relid, get_attnum(history.relid, all[position].name)))
            ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                    errmsg("%s cannot be erased by itself", entry),
                    errhint("List columns that are neither in the key nor generated, or leave columns out to "
                            "erase whole keys."));
        if (pg::find_column(columns, all[position].name) < 0)
            columns.push(all[position]);
    }
    if (columns.empty())
        ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("columns is empty"),
                errhint("Leave it out to erase whole keys."));
    return columns;
}

// A table that scd2_repair() made, under any name that the history has had.
struct Copy {
    Oid relid;
    pg::Columns columns;
};

pg::Vec<Copy> find_copies(const table::History &history, pg::Strings names) {
    names.push(history.sql);
    pg::Vec<Oid> found;
    pg::with_fixed_settings([&] {
        const pg::Result tables = pg::run(R"(
            SELECT c.oid, relname, (parse_ident(name))[2], substring(relname FROM 'before_repair\d*$')
            FROM unnest($1) AS name JOIN pg_namespace n ON nspname = (parse_ident(name))[1]
            JOIN pg_class c ON relnamespace = n.oid AND relkind = 'r' AND relname ~ '_before_repair\d*$')",
                                          {names});
        for (int64 row = 0; row < tables.count; row++)
            if (pg::same(tables.text(row, 1),
                         makeObjectName(tables.text(row, 2), nullptr, tables.text(row, 3))))
                found.push_once(DatumGetObjectId(tables.value(row, 0).value_or(0)));
    });
    return found.map([](Oid relid) {
        return Copy{relid,
                    pg::columns_of(pg::Select(psprintf("TABLE %s", pg::relation_sql(relid))).columns())};
    });
}

// Rows that have some of the table's columns, with all of them.
const char *as_table_sql(const table::History &history, const char *from, const pg::Columns &columns) {
    const pg::Strings list = history.all_columns.map([&](const pg::Column &column) -> const char * {
        const int position = pg::find_column(columns, column.name);
        const char *name = quote_identifier(column.name);
        return psprintf("%s::%s AS %s", position < 0 ? "NULL" : name, pg::type_sql(column.type), name);
    });
    return psprintf("(SELECT %s FROM %s)", pg::join(list), from);
}

void match_kept_versions(const table::History &history, Matches &matches) {
    pg::Columns columns = history.columns();
    const int count = columns.size();
    exec::Spool kept(columns, store::list_kilobytes());
    runlog::each_kept_version(history, columns, 0, PG_INT64_MAX, [&](const runlog::KeptVersion &each) {
        pg::Values(kept.blank()).assign(each.version.values, count);
        if (each.entry.flag != runlog::removed_gap)
            kept.add(kept.blank());
    });
    kept.expose("scd2_kept_versions");
    if (kept.size() > 0)
        matches.add(as_table_sql(history, "scd2_kept_versions", columns), "true");
    kept.end();
}

void erase_from_copy(const Copy &copy, const table::History &history, const table::Key &key,
                     exec::Spool &keys, const pg::Columns &columns) {
    const char *name = pg::relation_sql(copy.relid);
    // One that the history lacks may be an erased column under its old name.
    const bool renamed = !columns.empty() && std::ranges::any_of(copy.columns, [&](const pg::Column &column) {
        return pg::find_column(history.all_columns, column.name) < 0;
    });
    if (renamed || std::ranges::any_of(key.inputs(), [&](const pg::Column &column) {
            return pg::find_column(copy.columns, column.name) < 0;
        }))
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("%s has copies of versions, but no longer the columns of %s", name, history.sql),
                errhint("Drop that table, or rename it if you will erase from it yourself."));
    pg::Strings assignments;
    for (const pg::Column &column : columns)
        if (pg::find_column(copy.columns, column.name) >= 0)
            assignments.push(psprintf("%s = NULL", quote_identifier(column.name)));
    if (!columns.empty() && assignments.empty())
        return;
    pg::with_fixed_settings([&] {
        const pg::Strings parts = key.sql(history.relid, "t");
        pg::Strings matches;
        for (int i = 0; i < key.size(); i++)
            matches.push(psprintf("(%s OR num_nonnulls(%s, k.part%d) = 0)",
                                  key.equal_sql(i, parts[i], psprintf("k.part%d", i)), parts[i], i));
        keys.expose("scd2_keys");
        pg::run(psprintf("%s WHERE EXISTS (SELECT FROM scd2_keys AS k WHERE %s)",
                         columns.empty() ? psprintf("DELETE FROM %s AS t", name)
                                         : psprintf("UPDATE %s AS t SET %s", name, pg::join(assignments)),
                         pg::join(matches, " AND ")));
    });
}

void erase(Call &call) {
    const char *condition = call.arguments.required("condition");
    const char *list = call.arguments.text("columns");
    // Pending changes would bring back what is erased. They go in before the table is locked, which a run
    // would take for an edit.
    const AclMode right = list ? ACL_UPDATE : ACL_DELETE;
    if (table::may_read_all(call.target) == true &&
        (pg_class_aclcheck(call.target, GetUserId(), right) == ACLCHECK_OK ||
         (list && pg_attribute_aclcheck_all(call.target, GetUserId(), right, ACLMASK_ANY) == ACLCHECK_OK)))
        apply_captured_changes(call.target);
    table::History history = call.open_target(right);
    check_may_read_all(history);
    check_adopted(history);
    LoggedCall logged("erase", history, call);
    logged.run.arguments = call.arguments.with("condition", nullptr).json;
    const table::Key key = history.key();
    const pg::Columns columns = list ? read_columns(list, history, key) : pg::Columns();
    store::Edits edits = call.edits(history, key, {key.inputs(columns)}, store::Edits::Shards::unlocked);
    logged.journal(key).watch(edits, false);
    Matches matches(edits, condition);
    const pg::Vec<Copy> copies = find_copies(history, runlog::forget_arguments(history));
    runlog::forget_failure_messages(history);

    exec::Spool keys(store::key_fields(key), store::list_kilobytes());
    pg::Vec<uint64> hashes;
    const runlog::LastingHash hash_of(key.values());
    const runlog::EventKeyHash event_hash_of(key.values());
    auto erase_key = [&](const pg::Vec<Version> &matched, const pg::Vec<Version> &stored) {
        pg::Values(keys.blank()).assign(matched[0].key, key.size());
        keys.add(keys.blank());
        hashes.push(event_hash_of(matched[0].key));
        for (const pg::Vec<Version> *versions : {&matched, &stored})
            for (const Version &version : *versions)
                if (const uint64 hash = hash_of(version.key); hash != hashes.last())
                    hashes.push(hash);
        for (const Version &row : stored) {
            Version version = row;
            version.values = pg::Values::allocate(edits.shape.columns.size());
            version.values.assign(row.values, edits.shape.columns.size());
            std::fill_n(version.values.nulls, columns.size(), true);
            list ? edits.put(version, row) : edits.remove(row);
        }
    };
    pg::with_new_snapshot([&] {
        matches.add(history.sql, "true");
        match_kept_versions(history, matches);
        for (const Copy &copy : copies)
            matches.add(as_table_sql(history, pg::relation_sql(copy.relid), copy.columns), "true");
        history.check_unaltered();
        matches.each_key(erase_key);
        pg::Progress progress(history.sql);
        store::apply(edits, progress);
        std::ranges::sort(hashes);
        if (!hashes.empty())
            runlog::erase_kept(
                history, [&](uint64 hash) { return std::ranges::binary_search(hashes, hash); }, columns);
    });
    edits.end();
    for (const Copy &copy : copies)
        erase_from_copy(copy, history, key, keys, columns);
    call.result->add({pg::nullable(logged.finish(edits.changed, edits.removed)), pg::nullable(keys.size()),
                      pg::nullable(edits.changed + edits.removed)});
    keys.end();
}

} // namespace
} // namespace scd2::admin

SQL_FUNCTION(scd2_erase) {
    return scd2::admin::Call::run(fcinfo, scd2::admin::erase);
}
