#include "snapshot/shard_write.h"

#include "citus/statements.h"
#include "pg/errors.h"
#include "snapshot/write.h"

namespace scd2::snapshot {
namespace {

using table::Meta;

// The condition that t is the open version that the change c is about, and is still as the run read it.
const char *is_changed_version_sql(const Definition &definition, pg::Spool &changes) {
    const table::History &history = definition.history();
    const table::Key &key = definition.key();
    pg::Columns columns = pg::columns_of(changes.blank()->tts_tupleDescriptor);
    std::array<bool, table::max_key_parts> has_nulls{};
    const int first_part = pg::find_column(columns, "part0");
    for (changes.rewind(); TupleTableSlot *change = changes.next();)
        for (int i = 0; i < key.size(); i++)
            has_nulls[i] |= change->tts_isnull[first_part + i];

    pg::Strings parts = key.sql(history.relid, "t");
    pg::Strings conditions;
    for (int i = 0; i < key.size(); i++) {
        // A worker might compute such a part otherwise. The id stands in for it.
        if (!key.indexable && key.parts[i].expression.column() < 0)
            continue;
        const char *given = psprintf("c.part%d", i);
        const char *equal = citus::joinable_equal_sql(key.parts[i].value.type, parts[i], given);
        conditions.push(has_nulls[i] ? psprintf("(%s OR num_nulls(%s, %s) = 2)", equal, parts[i], given)
                                     : equal);
    }
    conditions.push(pg::fill("{open} AND COALESCE({id}, '') = COALESCE(c.id, '') AND COALESCE({start}, "
                             "'-infinity') = c.valid_from",
                             {{"open", history.is_open_sql("t")},
                              {"id", history.meta_sql(Meta::scd_id, "t")},
                              {"start", history.meta_sql(Meta::valid_from, "t")}}));
    return pg::join(conditions, " AND ");
}

// For MERGE, Citus sends each shard only its own changes, provided that their query names one of its tables.
constexpr const char *merge = R"(
    MERGE INTO {table} AS t
    USING (SELECT * FROM scd2_changes WHERE NOT EXISTS (SELECT FROM {table} WHERE false)) AS c ON {match}
    WHEN MATCHED THEN UPDATE SET {set})";
// It takes no other kind of table as the target than one that is distributed by hash.
constexpr const char *update_from = "UPDATE {table} AS t SET {set} FROM scd2_changes AS c WHERE {match}";

void update(const Definition &definition, pg::Spool &changes, const pg::Strings &assignments) {
    const table::History &history = definition.history();
    const char *match = nullptr;
    pg::with_fixed_settings([&] { match = is_changed_version_sql(definition, changes); });
    const char *sql = pg::fill(history.distribution->hashed ? merge : update_from,
                               {{"table", history.sql}, {"match", match}, {"set", pg::join(assignments)}});
    check_all_written(history, citus::run_over(changes, "scd2_changes", sql), changes.size());
}

void check_distributable(const Definition &definition, pg::Spool &inserts) {
    const char *column = definition.history().distribution->column;
    if (!column)
        return;
    int position = pg::find_column(definition.columns, column);
    for (inserts.rewind(); TupleTableSlot *row = inserts.next();)
        if (row->tts_isnull[position])
            ereport(ERROR, errcode(ERRCODE_NOT_NULL_VIOLATION),
                    errmsg("a source row has NULL in column \"%s\", on which %s is distributed", column,
                           definition.history().sql),
                    errhint("Give such rows a value, or leave them out of the source with a WHERE clause."));
}

// A worker's error names a shard's index, whose name starts like that of the table's. COPY loses its code.
bool is_about_open_index(const Definition &definition, const ErrorData &error) {
    constexpr int uncut_length = 32;
    return (error.sqlerrcode == ERRCODE_UNIQUE_VIOLATION || error.sqlerrcode == ERRCODE_INTERNAL_ERROR) &&
           std::ranges::any_of(definition.target.open_indexes, [&](const table::OpenIndex &index) {
               return strstr(error.message, pnstrdup(index.name, uncut_length));
           });
}

void insert(const Definition &definition, Changes &changes) {
    const table::History &history = definition.history();
    const char *sql = pg::fill(
        "INSERT INTO {table} ({columns}) OVERRIDING SYSTEM VALUE SELECT * FROM scd2_changes",
        {{"table", history.sql}, {"columns", pg::join(changes.inserted_columns().map(quote_identifier))}});
    pg::rewording(
        [&] {
            check_all_written(history, citus::run_over(changes.inserts, "scd2_changes", sql),
                              changes.inserts.size());
        },
        [&](ErrorData &error) {
            if (is_about_open_index(definition, error))
                restate_as_edited(error, history);
        });
}

} // namespace

void write_to_shards(const Definition &definition, Changes &changes, pg::Progress &progress) {
    check_distributable(definition, changes.inserts);
    progress.begin("closing versions");
    update(definition, changes.overwrites, overwrite_assignments(definition));
    changes.closes.start();
    pg::Spool closes = spool_closes(changes, progress);
    update(definition, closes, {psprintf("%s = c.valid_to", definition.history().meta_sql(Meta::valid_to))});
    closes.end();
    progress.begin("inserting versions");
    insert(definition, changes);
}

} // namespace scd2::snapshot
