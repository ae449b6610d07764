#include "admin/edits.h"

#include "pg/spi.h"

namespace scd2::admin {
namespace {

using table::Meta;
using table::MetaNames;

enum Field { id_field = Address::width, start_field, end_field, updated_at_field, reopen_field, value_field };

// Until takeover, a time column may differ in type from the others.
pg::TimeScale scale_of(const table::History &history, Meta meta) {
    return {history.column(meta)->type == TIMESTAMPTZOID ? Oid{TIMESTAMPTZOID} : Oid{TIMESTAMPOID},
            history.layout.zone};
}

pg::Columns change_columns(const table::History &history, const pg::Columns &values) {
    const MetaNames dbt;
    pg::Columns columns = Address::columns("version");
    columns.push({dbt[Meta::scd_id], TEXTOID});
    for (Meta meta : {Meta::valid_from, Meta::valid_to, Meta::updated_at})
        columns.push({dbt[meta], scale_of(history, meta).type});
    columns.push({"reopen", BOOLOID});
    for (int i = 0; i < values.size(); i++)
        columns.push(values[i]).name = psprintf("value%d", i);
    return columns;
}

// Runs a statement that must write a row for each of `edits`, which it reads as `e`.
void write(const table::History &history, pg::Spool &edits, const char *sql) {
    if (edits.size() == 0)
        return;
    if (history.distribution && history.distribution->replicated)
        ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
                errmsg("single versions of %s cannot be edited while Citus replicates it", history.sql),
                errhint("Call undistribute_table() first, and distribute the table again afterwards."));
    edits.expose("e");
    if ((history.distribution ? citus::run_over(edits, "e", sql) : pg::run(sql).count) != edits.size())
        ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
                errmsg("some versions in %s could not be edited", history.sql),
                errdetail("Another transaction changed them, or a trigger or policy withheld them."),
                errhint("Retry the transaction."));
}

} // namespace

Edits::Edits(const table::History &history, const pg::Columns &columns)
    : history_(history), columns_(columns), removals_(Address::columns("version"), work_mem),
      changes_(change_columns(history, {}), work_mem), rewrites_(change_columns(history, columns), work_mem) {
}

void Edits::remove(const Address &version) {
    version.put(removals_.blank(), 0);
    removals_.add(removals_.blank());
}

void Edits::change(const Address &version, const Change &change) {
    pg::Spool &spool = change.values ? rewrites_ : changes_;
    TupleTableSlot *row = spool.blank();
    auto set_time = [&](Field field, Meta meta, std::optional<Timestamp> time) {
        if (time) {
            time = scale_of(history_, meta).from(TimestampGetDatum(*time), history_.scale.type, "time");
            assigned_.push_once(meta);
        }
        pg::set(row, field, pg::nullable(time));
    };
    version.put(row, 0);
    for (int i = 0; change.values && i < columns_.size(); i++)
        pg::set(row, value_field + i, change.values[i]);
    pg::set(row, id_field, change.id ? pg::present(*change.id) : pg::null_value);
    set_time(start_field, Meta::valid_from, change.start);
    set_time(end_field, Meta::valid_to, change.reopen ? history_.open_end : change.end);
    set_time(updated_at_field, Meta::updated_at, change.updated_at);
    pg::set(row, reopen_field, pg::present(BoolGetDatum(change.reopen)));
    if (change.id)
        assigned_.push_once(Meta::scd_id);
    if (change.reopen)
        assigned_.push_once(Meta::valid_to);
    spool.add(row);
}

// Only for the columns that change, since the caller may have the right to update no others.
pg::Strings Edits::assignments() const {
    return assigned_.map([&](Meta meta) {
        return pg::fill(
            meta == Meta::valid_to
                ? "{column} = CASE WHEN e.reopen THEN e.{new} ELSE COALESCE(e.{new}, t.{column}) END"
                : "{column} = COALESCE(e.{new}, t.{column})",
            {{"column", history_.meta_sql(meta)}, {"new", MetaNames()[meta]}});
    });
}

void Edits::copy_into(const char *table) {
    for (pg::Spool *edits : {&removals_, &changes_, &rewrites_})
        write(history_, *edits,
              pg::fill("INSERT INTO {copy} SELECT t.* FROM {table} t JOIN e ON {match}",
                       {{"copy", table},
                        {"table", history_.sql},
                        {"match", Address::match_sql(history_, "t", "e", "version")}}));
}

void Edits::apply() {
    pg::Strings rewrites = assignments();
    // A version keeps its key, and Citus allows no assignment to the column that it goes by.
    for (int i = 0; i < columns_.size(); i++)
        if (!history_.distribution || !pg::same(history_.distribution->column, columns_[i].name))
            rewrites.push(psprintf("%s = e.value%d", quote_identifier(columns_[i].name), i));
    auto run = [&](pg::Spool &edits, const char *statement, const pg::Strings &set) {
        write(history_, edits,
              pg::fill(statement, {{"table", history_.sql},
                                   {"match", Address::match_sql(history_, "t", "e", "version")},
                                   {"set", pg::join(set)}}));
    };
    // A version can be reopened only once the open one has gone.
    run(removals_, "DELETE FROM {table} t USING e WHERE {match}", {});
    run(rewrites_, "UPDATE {table} t SET {set} FROM e WHERE {match}", rewrites);
    run(changes_, "UPDATE {table} t SET {set} FROM e WHERE {match}", assignments());
}

void Edits::end() {
    for (pg::Spool *edits : {&removals_, &changes_, &rewrites_})
        edits->end();
}

} // namespace scd2::admin
