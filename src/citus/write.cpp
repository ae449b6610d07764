#include "citus/citus.h"

#include "citus/statements.h"

namespace scd2::citus {
namespace {

using table::Meta;

// The condition that t is the version that the edit e names by its key, and is still as it was read.
const char *match_by_key_sql(const store::Edits &edits, exec::Spool &list) {
    const table::History &history = edits.history;
    const table::Key &key = edits.key;
    std::array<bool, table::max_key_parts> has_nulls{};
    bool all_open = true;
    for (list.rewind(); TupleTableSlot *edit = list.next();) {
        all_open &= edit->tts_isnull[store::Edits::first_key_field - 1];
        for (int i = 0; i < key.size(); i++)
            has_nulls[i] |= edit->tts_isnull[store::Edits::first_key_field + i];
    }
    const char *open = history.is_open_sql("t");
    if (!all_open)
        open = psprintf("CASE WHEN e.old_end IS NULL THEN %s ELSE %s = e.old_end END", open,
                        history.meta_sql(Meta::valid_to, "t"));

    pg::Strings parts;
    pg::with_fixed_settings([&] { parts = key.sql(history.relid, "t"); });
    pg::Strings conditions;
    for (int i = 0; i < key.size(); i++) {
        // A worker might compute such a part otherwise. The id stands in for it.
        if (!key.indexable && key.parts[i].expression.column() < 0)
            continue;
        const char *given = psprintf("e.part%d", i);
        const char *equal = joinable_equal_sql(key.parts[i].value.type, parts[i], given);
        conditions.push(has_nulls[i] ? psprintf("(%s OR num_nulls(%s, %s) = 2)", equal, parts[i], given)
                                     : equal);
    }
    conditions.push(pg::fill(R"({open} AND COALESCE({id}, '') = COALESCE(e.old_id, '')
                                AND COALESCE({start}, '-infinity') = e.old_start)",
                             {{"open", open},
                              {"id", history.meta_sql(Meta::scd_id, "t")},
                              {"start", history.meta_sql(Meta::valid_from, "t")}}));
    return pg::join(conditions, " AND ");
}

class ShardWriter : public store::SqlWriter {
public:
    using SqlWriter::SqlWriter;

private:
    const char *match_sql(exec::Spool &list) const override {
        if (edits_.names_by_key)
            return match_by_key_sql(edits_, list);
        if (edits_.history.distribution->replicated)
            ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
                    errmsg("single versions of %s cannot be edited while Citus replicates it",
                           edits_.history.sql),
                    errhint("Call undistribute_table() first, and distribute the table again afterwards."));
        return SqlWriter::match_sql(list);
    }

    // For MERGE, Citus sends each shard only its own edits, provided that their query names one of its
    // tables. It takes no other kind of target than one that is distributed by hash.
    const char *update_sql() const override {
        return edits_.names_by_key && edits_.history.distribution->hashed ? R"(
            MERGE INTO {table} AS t
            USING (SELECT * FROM scd2_edits WHERE NOT EXISTS (SELECT FROM {table} WHERE false)) AS e ON {match}
            WHEN MATCHED THEN UPDATE SET {set})"
                                                                          : SqlWriter::update_sql();
    }

    int64 run(exec::Spool &list, const char *sql) const override { return run_over(list, "scd2_edits", sql); }
};

void check_distributable(store::Edits &edits) {
    const char *column = edits.history.distribution->column;
    if (!column)
        return;
    int position = pg::find_column(edits.shape.columns, column);
    for (edits.inserts.rewind(); TupleTableSlot *row = edits.inserts.next();)
        if (row->tts_isnull[position])
            ereport(ERROR, errcode(ERRCODE_NOT_NULL_VIOLATION),
                    errmsg("a source row has NULL in column \"%s\", on which %s is distributed", column,
                           edits.history.sql),
                    errhint("Give such rows a value, or leave them out of the source with a WHERE clause."));
}

} // namespace

TransactionId write_to_shards(store::Edits &edits, pg::Progress &progress) {
    check_distributable(edits);
    ShardWriter(edits).write_all(progress);
    return InvalidTransactionId;
}

} // namespace scd2::citus
