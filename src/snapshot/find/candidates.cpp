#include "snapshot/find/candidates.h"

#include "store/budget.h"

namespace scd2::snapshot {
namespace {

SourceFields source_fields_of(const Plan &plan) {
    int rank = plan.key().size();
    int next = rank + 1 + plan.source.order_by.size();
    return {rank, next, next + 1, next + 2, next + 3};
}

pg::Columns source_columns(const Plan &plan) {
    pg::Columns columns = plan.key().sortable();
    columns.push({"rank", INT8OID});
    for (const Selected &output : plan.source.order_by)
        columns.push(plan.column_of(output));
    columns.append({{"deleted", BOOLOID}, {"updated_at", INT8OID}, {"first_valid_from", INT8OID}});
    columns.append(plan.columns);
    return columns;
}

} // namespace

Candidates::Candidates(const Plan &plan, const SourceRows &)
    : source_fields(source_fields_of(plan)),
      // Where a second row is an error, the order among a key's rows is of no interest.
      source_rows(source_columns(plan),
                  plan.rules.on_duplicate == OnDuplicate::error ? plan.key().size() : source_fields.deleted,
                  store::sort_kilobytes()),
      open_versions(plan.key().sortable(), plan.columns, store::sort_kilobytes()), plan_(plan),
      key_(plan.key()) {
    // The sort is read twice, and the columns are needed only in a copy.
    source_rows.deform_only(source_fields.first_valid_from);
}

TupleTableSlot *Candidates::stage(const SourceRows &origin, exec::Row &row) {
    TupleTableSlot *staged = source_rows.blank();
    for (int column = plan_.columns.size() - 1; column >= 0; column--)
        pg::set(staged, source_fields.columns + column, row[column]);
    const table::Key &key = plan_.key();
    pg::Values(staged).assign(key_(row), key.size());
    if (pg::Values(staged).are_null(key.size()))
        ereport(ERROR, errcode(ERRCODE_NOT_NULL_VIOLATION),
                errmsg("a source row has a NULL key: %s", key.describe(staged)),
                errhint("Give such rows a key, or leave them out of the source with a WHERE clause."));

    std::optional<Time> updated_at = plan_.rules.is_log() ? origin.event_time(row) : origin.updated_at(row);
    const bool deleted = origin.is_deletion(row);
    if (!updated_at && plan_.rules.needs_updated_at(deleted))
        plan_.refuse_null_updated_at(staged);
    pg::set(staged, source_fields.updated_at, pg::nullable(updated_at));

    // A deletion without a time is the latest news of its key.
    std::optional<Time> rank =
        plan_.clock_repeats && !plan_.rules.is_log() ? origin.updated_instant(row) : updated_at;
    int field = source_fields.rank;
    pg::set(staged, field++, pg::nullable(!rank && plan_.rules.dated ? DT_NOEND : rank));
    for (const Selected &output : plan_.source.order_by)
        pg::set(staged, field++, row[output.position]);
    pg::set(staged, source_fields.deleted, pg::present(BoolGetDatum(deleted)));
    pg::set(staged, source_fields.first_valid_from, pg::nullable(origin.first_valid_from(row)));
    return staged;
}

void Candidates::add(OpenVersions &origin, exec::Row &row, exec::RowId row_id) {
    store::Version version = origin.reader.read(row);
    version.address = origin.reader.address(row, origin.rows.heap(), row_id);
    open_versions.add(version, origin.in_delete_scope(row));
}

void Candidates::add_row_equal_to(OpenVersions &origin, exec::Row &row) {
    const store::Version version = origin.reader.read(row);
    const pg::Values staged = ExecStoreAllNullTuple(source_rows.blank());
    staged.assign(version.key, plan_.key().size());
    staged.set(source_fields.updated_at, pg::nullable(origin.updated_at(row)));
    staged.from(source_fields.columns).assign(version.values, plan_.columns.size());
    source_rows.add(source_rows.blank());
}

void Candidates::each_key(pg::Callback<void(pg::Values)> handler) {
    pg::Scratch scratch;
    for (source_rows.start(); source_rows.current();)
        scratch.use([&] {
            const pg::Values first = source_rows.take();
            handler(first);
            while (source_rows.current() &&
                   source_rows.compare(first, source_rows.current(), plan_.key().size()) == 0)
                source_rows.advance();
            CHECK_FOR_INTERRUPTS();
        });
}

} // namespace scd2::snapshot
