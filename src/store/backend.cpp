#include "store/backend.h"

#include "pg/transaction.h"
#include "store/budget.h"
#include "table/cluster.h"

namespace scd2::store {
namespace {

using table::Meta;

void check_all_written(const table::History &history, int64 written, int64 wanted) {
    if (written != wanted)
        ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
                errmsg_internal("%s", edited_message(history)),
                errdetail("Only %lld of %lld versions could be written.", static_cast<long long>(written),
                          static_cast<long long>(wanted)),
                errhint("Retry the transaction. If this repeats, a trigger, rule or policy skips the rows."));
}

pg::Strings inserted_names(const Edits &edits) {
    return pg::names_of(inserted_columns(edits.history, edits.shape));
}

TransactionId with_heap_writer(const Edits &edits, pg::Callback<void(exec::HeapWriter &)> body) {
    return pg::in_subtransaction([&] {
        auto *writer = pg::make<exec::HeapWriter>(edits.history.relid, inserted_names(edits));
        body(*writer);
        writer->end();
    });
}

TransactionId write_to_heap(Edits &edits, pg::Progress &progress) {
    SqlWriter(edits).remove_and_change();
    if (edits.ends.size() + edits.inserts.size() == 0)
        return InvalidTransactionId;
    const AttrNumber valid_to = get_attnum(edits.history.relid, edits.history.layout.meta[Meta::valid_to]);
    edits.ends.start();
    return with_heap_writer(edits, [&](exec::HeapWriter &writer) {
        int64 written = 0;
        for (; TupleTableSlot *edit = edits.ends.current(); edits.ends.advance()) {
            progress.count_row();
            written += writer.update(Address::in(edit).row, valid_to, pg::get(edit, 2));
        }
        check_all_written(edits.history, written, edits.ends.size());

        progress.begin("inserting versions");
        while (TupleTableSlot *row = edits.inserts.next()) {
            progress.count_row();
            writer.insert(row);
        }
    });
}

} // namespace

const char *edited_message(const table::History &history) {
    return psprintf("%s was edited while the call read it", history.sql);
}

// After waiting for a concurrent update, older servers do not recheck the condition of a TID scan. Hence the
// last one.
const char *SqlWriter::match_sql(exec::Spool &) const {
    return psprintf(R"(t.ctid OPERATOR(pg_catalog.=) e.tid AND %s OPERATOR(pg_catalog.=) e.partition
                       AND (t.ctid OPERATOR(pg_catalog.=) e.tid) IS TRUE)",
                    table::cluster().partition_sql(edits_.history));
}

const char *SqlWriter::update_sql() const {
    return "UPDATE {table} AS t SET {set} FROM scd2_edits AS e WHERE {match}";
}

int64 SqlWriter::run(exec::Spool &list, const char *sql) const {
    list.expose("scd2_edits");
    return pg::run(sql).count;
}

// The table's triggers must run under the caller's search_path, so these statements qualify everything.
void SqlWriter::edit(exec::Spool &list, const char *statement, const char *assignments) const {
    if (list.size() == 0)
        return;
    const table::History &history = edits_.history;
    const char *match = match_sql(list);
    auto write = [&](const char *sql) {
        sql = pg::fill(
            sql,
            {{"table", history.sql}, {"copies", edits_.copy_into}, {"match", match}, {"set", assignments}});
        check_all_written(history, run(list, sql), list.size());
    };
    if (edits_.copy_into)
        write("INSERT INTO {copies} SELECT t.* FROM {table} AS t JOIN scd2_edits AS e ON {match}");
    write(statement);
}

void SqlWriter::remove_and_change() const {
    edit(edits_.removals, "DELETE FROM {table} AS t USING scd2_edits AS e WHERE {match}", nullptr);
    if (const pg::Strings assignments = edits_.assignments(); !assignments.empty())
        edit(edits_.changes, update_sql(), pg::join(assignments));
}

void SqlWriter::write_all(pg::Progress &progress) const {
    const table::History &history = edits_.history;
    remove_and_change();
    exec::Spool ends(pg::columns_of(edits_.ends.blank()->tts_tupleDescriptor), list_kilobytes());
    for (edits_.ends.start(); edits_.ends.current(); edits_.ends.advance()) {
        progress.count_row();
        ends.add(edits_.ends.current());
    }
    edit(ends, update_sql(), psprintf("%s = e.valid_to", history.meta_sql(Meta::valid_to)));
    ends.end();

    if (edits_.inserts.size() == 0)
        return;
    progress.begin("inserting versions");
    const char *insert = pg::fill(
        "INSERT INTO {table} ({columns}) OVERRIDING SYSTEM VALUE SELECT * FROM scd2_edits",
        {{"table", history.sql}, {"columns", pg::join(inserted_names(edits_).map(quote_identifier))}});
    check_all_written(history, run(edits_.inserts, insert), edits_.inserts.size());
}

// Before a takeover, the time columns may be of other types than the edits' fields.
bool can_write_heap(const Edits &edits) {
    const table::History &history = edits.history;
    return history.adopted && !history.distribution && !edits.copy_into &&
           exec::HeapWriter::can_write(history.relid, inserted_names(edits));
}

TransactionId apply(Edits &edits, pg::Progress &progress) {
    if (edits.dry_run || edits.removed + edits.changed + edits.inserted == 0)
        return InvalidTransactionId;
    progress.begin("closing versions");
    if (edits.history.distribution)
        return shard_backend(edits, progress);
    if (can_write_heap(edits))
        return write_to_heap(edits, progress);
    SqlWriter(edits).write_all(progress);
    return InvalidTransactionId;
}

TransactionId load(Edits &edits, pg::Callback<void()> body) {
    return with_heap_writer(edits, [&](exec::HeapWriter &writer) {
        edits.insert_through = &writer;
        body();
    });
}

} // namespace scd2::store
