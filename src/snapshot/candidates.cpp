#include "snapshot/candidates.h"

#include "snapshot/budget.h"

extern "C" {
#include "catalog/pg_collation.h"
}

namespace scd2::snapshot {
namespace {

SourceFields source_fields_of(const Definition &definition) {
    int rank = definition.key().size();
    int next = rank + 1 + definition.source.order_by.size();
    return {rank, next, next + 1, next + 2, next + 3};
}

pg::Columns source_columns(const Definition &definition, const SourceSide &side) {
    pg::Columns columns = sortable_key(definition.key());
    columns.push({"rank", INT8OID});
    for (const Output &output : definition.source.order_by)
        columns.push(side.column_of(output));
    columns.append({{"deleted", BOOLOID}, {"updated_at", INT8OID}, {"first_valid_from", INT8OID}});
    columns.append(definition.columns);
    return columns;
}

OpenFields open_fields_of(const Definition &definition) {
    int next = definition.key().size();
    return {next, next + 1, next + 2, next + 3, next + 4, next + 5, next + 6, next + 7};
}

pg::Columns open_columns(const Definition &definition) {
    pg::Columns columns = sortable_key(definition.key());
    columns.append({{"valid_from", INT8OID},
                    {"updated_at", INT8OID},
                    {"tombstone", BOOLOID},
                    {"in_scope", BOOLOID},
                    {"id", TEXTOID},
                    {"table", OIDOID},
                    {"tid", TIDOID}});
    columns.append(definition.columns);
    return columns;
}

} // namespace

pg::Columns sortable_key(const table::Key &key) {
    return key.values().map([](pg::Column part) {
        bool is_text = part.type == TEXTOID || part.type == VARCHAROID || part.type == BPCHAROID;
        if (is_text && (!OidIsValid(part.collation) || get_collation_isdeterministic(part.collation)))
            part.collation = C_COLLATION_OID;
        return part;
    });
}

void refuse_null_updated_at(const Definition &definition, const TupleTableSlot *key) {
    ereport(ERROR, errcode(ERRCODE_NOT_NULL_VIOLATION),
            errmsg("%s is NULL for key %s",
                   definition.source.updated_at ? definition.source.updated_at->column.name : "updated_at",
                   definition.key().describe(key)),
            errhint("Use an expression that is never NULL, such as coalesce(updated_at, created_at)."));
}

Candidates::Candidates(const Definition &definition, const SourceSide &source)
    : source_fields(source_fields_of(definition)), open_fields(open_fields_of(definition)),
      // Where a second row is an error, the order among a key's rows is of no interest.
      source_rows(source_columns(definition, source),
                  definition.rules.on_duplicate == OnDuplicate::error ? definition.key().size()
                                                                      : source_fields.deleted,
                  candidates_kilobytes()),
      open_versions(open_columns(definition), definition.key().size(), candidates_kilobytes()),
      definition_(definition), key_(definition.key()) {
    // The sorts are read twice, and the columns are needed only in the copy that the judge gets.
    source_rows.deform_only(source_fields.first_valid_from);
    open_versions.deform_only(open_fields.in_scope);
}

void Candidates::stage_key_and_columns(TupleTableSlot *staged, int first_column, pg::Row &row) {
    for (int column = definition_.columns.size() - 1; column >= 0; column--)
        pg::set(staged, first_column + column, row[column]);
    int field = 0;
    for (NullableDatum part : key_(row))
        pg::set(staged, field++, part);
}

TupleTableSlot *Candidates::stage(const SourceSide &side, pg::Row &row) {
    TupleTableSlot *staged = source_rows.blank();
    stage_key_and_columns(staged, source_fields.columns, row);
    const table::Key &key = definition_.key();
    if (std::all_of(staged->tts_isnull, staged->tts_isnull + key.size(), std::identity()))
        ereport(ERROR, errcode(ERRCODE_NOT_NULL_VIOLATION),
                errmsg("a source row has a NULL key: %s", key.describe(staged)),
                errhint("Give such rows a key, or leave them out of the source with a WHERE clause."));

    std::optional<Time> updated_at = side.updated_at(row);
    const bool deleted = side.is_deletion(row);
    if (!updated_at && definition_.rules.needs_updated_at(deleted))
        refuse_null_updated_at(definition_, staged);
    pg::set(staged, source_fields.updated_at, pg::nullable(updated_at));

    // A deletion without a time is the latest news of its key.
    std::optional<Time> rank = definition_.clock_repeats ? side.updated_instant(row) : updated_at;
    int field = source_fields.rank;
    pg::set(staged, field++, pg::nullable(!rank && definition_.rules.dated ? DT_NOEND : rank));
    for (const Output &output : definition_.source.order_by)
        pg::set(staged, field++, row[output.position]);
    pg::set(staged, source_fields.deleted, pg::present(BoolGetDatum(deleted)));
    pg::set(staged, source_fields.first_valid_from, pg::nullable(side.first_valid_from(row)));
    return staged;
}

void Candidates::add(const OpenSide &side, pg::Row &row, pg::Address address) {
    TupleTableSlot *staged = open_versions.blank();
    OpenVersion version = side.version(row);
    Place place = side.place(row, address);
    stage_key_and_columns(staged, open_fields.columns, row);
    pg::set(staged, open_fields.valid_from, pg::nullable(version.valid_from));
    pg::set(staged, open_fields.updated_at, pg::nullable(version.updated_at));
    pg::set(staged, open_fields.tombstone, pg::present(BoolGetDatum(version.tombstone)));
    pg::set(staged, open_fields.in_scope, pg::present(BoolGetDatum(side.in_delete_scope(row))));
    pg::set(staged, open_fields.id, side.id(row));
    pg::set(staged, open_fields.table, pg::present(ObjectIdGetDatum(place.table)));
    pg::set(staged, open_fields.tid, pg::present(PointerGetDatum(&place.tid)));
    open_versions.add(staged);
}

void Candidates::add_twin_of(const OpenSide &side, pg::Row &row) {
    TupleTableSlot *staged = ExecStoreAllNullTuple(source_rows.blank());
    stage_key_and_columns(staged, source_fields.columns, row);
    pg::set(staged, source_fields.updated_at, pg::nullable(side.version(row).updated_at));
    source_rows.add(staged);
}

} // namespace scd2::snapshot
