#include "snapshot/write.h"

#include "pg/errors.h"
#include "pg/transaction.h"
#include "snapshot/budget.h"
#include "snapshot/merge.h"
#include "snapshot/shard_write.h"
#include "table/indexes.h"

namespace scd2::snapshot {
namespace {

using table::Meta;

constexpr const char *edited_message = "%s was edited while the run compared it";

// The table's triggers must run under the caller's search_path, so these statements qualify everything.
void update_by_sql(const table::History &history, pg::Spool &rows, const pg::Strings &assignments) {
    if (rows.size() == 0)
        return;
    rows.expose("scd2_changes");
    pg::Result result = pg::run(pg::fill(R"(
        UPDATE {table} AS t SET {assignments}
        FROM scd2_changes AS c
        WHERE t.ctid OPERATOR(pg_catalog.=) c.tid AND t.tableoid OPERATOR(pg_catalog.=) c.table_oid
          -- After waiting for a concurrent update, older servers do not recheck the condition of a TID scan.
          AND (t.ctid OPERATOR(pg_catalog.=) c.tid) IS TRUE)",
                                         {{"table", history.sql}, {"assignments", pg::join(assignments)}}));
    check_all_written(history, result.count, rows.size());
}

void write_by_sql(const table::History &history, Changes &changes, pg::Progress &progress) {
    pg::Spool closes = spool_closes(changes, progress);
    update_by_sql(history, closes, {psprintf("%s = c.valid_to", history.meta_sql(Meta::valid_to))});
    closes.end();

    if (changes.inserts.size() == 0)
        return;
    progress.begin("inserting versions");
    changes.inserts.expose("scd2_changes");
    pg::Result result = pg::run(pg::fill(
        "INSERT INTO {table} ({columns}) OVERRIDING SYSTEM VALUE SELECT * FROM scd2_changes",
        {{"table", history.sql}, {"columns", pg::join(changes.inserted_columns().map(quote_identifier))}}));
    check_all_written(history, result.count, changes.inserts.size());
}

void write_to_heap(const table::History &history, Changes &changes, pg::Progress &progress) {
    auto *writer = pg::make<pg::HeapWriter>(history.relid, changes.inserted_columns());
    AttrNumber valid_to = get_attnum(history.relid, history.layout.meta[Meta::valid_to]);
    int64 closed = 0;
    for (; TupleTableSlot *close = changes.closes.current(); changes.closes.advance()) {
        progress.count_row();
        closed += writer->update(*reinterpret_cast<ItemPointer>(DatumGetPointer(close->tts_values[1])),
                                 valid_to, pg::get(close, 2));
    }
    check_all_written(history, closed, changes.closes.size());

    progress.begin("inserting versions");
    while (TupleTableSlot *row = changes.inserts.next()) {
        progress.count_row();
        writer->insert(row);
    }
    writer->end();
}

} // namespace

void check_all_written(const table::History &history, int64 written, int64 wanted) {
    if (written != wanted)
        ereport(
            ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE), errmsg(edited_message, history.sql),
            errdetail("Only %lld of %lld versions could be written.", static_cast<long long>(written),
                      static_cast<long long>(wanted)),
            errhint(
                "Retry the transaction. If this repeats, a trigger, rule or policy skips the run's rows."));
}

void restate_as_edited(ErrorData &error, const table::History &history) {
    pg::restate(error, ERRCODE_T_R_SERIALIZATION_FAILURE, psprintf(edited_message, history.sql),
                "Retry the transaction.");
}

pg::Strings overwrite_assignments(const Definition &definition) {
    const table::History &history = definition.history();
    pg::Strings assignments{psprintf("%s = COALESCE(c.valid_to, %s)", history.meta_sql(Meta::valid_to),
                                     history.meta_sql(Meta::valid_to, "t"))};
    for (int column : definition.overwritable)
        assignments.push(
            psprintf("%s = c.column%d", quote_identifier(definition.columns[column].name), column));
    return assignments;
}

pg::Spool spool_closes(Changes &changes, pg::Progress &progress) {
    pg::Spool closes(pg::columns_of(changes.closes.blank()->tts_tupleDescriptor), list_kilobytes());
    for (; changes.closes.current(); changes.closes.advance()) {
        progress.count_row();
        closes.add(changes.closes.current());
    }
    return closes;
}

TransactionId write_changes(const Definition &definition, Changes &changes, pg::Progress &progress) {
    const table::History &history = definition.history();
    TransactionId own_id = InvalidTransactionId;
    if (history.distribution) {
        write_to_shards(definition, changes, progress);
        return own_id;
    }
    progress.begin("closing versions");
    update_by_sql(history, changes.overwrites, overwrite_assignments(definition));
    if (changes.closes.size() + changes.inserts.size() == 0)
        return own_id;

    changes.closes.start();
    pg::rewording(
        [&] {
            if (pg::HeapWriter::can_write(history.relid, changes.inserted_columns()))
                own_id = pg::in_subtransaction([&] { write_to_heap(history, changes, progress); });
            else
                write_by_sql(history, changes, progress);
        },
        [&](ErrorData &error) {
            // The run saw no open version of the key, so someone else has just added one.
            if (error.sqlerrcode == ERRCODE_UNIQUE_VIOLATION &&
                pg::contains(definition.target.open_indexes.map(
                                 [](const table::OpenIndex &index) { return index.name; }),
                             error.constraint_name))
                restate_as_edited(error, history);
        });
    return own_id;
}

bool loads_row_by_row(const Definition &definition) {
    return definition.target.created && definition.target.exists() && definition.key().indexable &&
           definition.rules.on_duplicate == OnDuplicate::error && !definition.source.deleted_when;
}

bool can_load(const Definition &definition, const Changes &changes) {
    return loads_row_by_row(definition) && !definition.history().distribution &&
           pg::HeapWriter::can_write(definition.history().relid, changes.inserted_columns());
}

TransactionId load(const Definition &definition, SourceSide &source, Candidates &candidates, Judge &judge,
                   Changes &changes, pg::Progress &progress) {
    progress.begin("loading");
    return pg::in_subtransaction([&] {
        auto *writer = pg::make<pg::HeapWriter>(definition.history().relid, changes.inserted_columns());
        changes.insert_through(writer);
        source.scan([&](pg::Row &row) {
            progress.count_row();
            candidates.impact.source_rows++;
            judge.begin(nullptr, {});
            judge.apply(candidates.stage(source, row));
            judge.end();
        });
        writer->end();
    });
}

void index_new_table(const Definition &definition, pg::Progress &progress) {
    progress.begin("indexing");
    pg::rewording([&] { table::ensure_open_indexes(definition.history(), definition.key()); },
                  [](ErrorData &error) {
                      if (error.sqlerrcode == ERRCODE_UNIQUE_VIOLATION)
                          pg::restate(error, error.sqlerrcode, "the source has a duplicate key",
                                      duplicate_key_hint(OnDuplicate::error));
                  });
    table::ensure_lookup_index(definition.history(), definition.key());
}

} // namespace scd2::snapshot
