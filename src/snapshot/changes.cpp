#include "snapshot/changes.h"

#include "snapshot/budget.h"
#include "table/adopt.h"

namespace scd2::snapshot {
namespace {

pg::Columns place_columns(const Definition &definition) {
    const Oid time_type = definition.history().scale.type;
    pg::Columns columns{{"table_oid", OIDOID}, {"tid", TIDOID}, {"valid_to", time_type}};
    if (definition.history().distribution) {
        columns.append({{"id", TEXTOID}, {"valid_from", time_type}});
        for (int i = 0; i < definition.key().size(); i++)
            columns.push(definition.key().parts[i].value).name = psprintf("part%d", i);
    }
    return columns;
}

pg::Columns overwrite_columns(const Definition &definition) {
    pg::Columns columns = place_columns(definition);
    for (int position : definition.overwritable)
        columns.push(definition.columns[position]).name = psprintf("column%d", position);
    return columns;
}

pg::Columns insert_columns(const Definition &definition) {
    pg::Columns columns;
    columns.append(definition.columns);
    columns.append(
        table::meta_columns(definition.history(), definition.history().column(table::Meta::is_deleted)));
    return columns;
}

table::UndoRecord *begin_undo_record(const Definition &definition) {
    const Rules &rules = definition.rules;
    auto *undo = pg::make<table::UndoRecord>(definition.key().values(), definition.run_time_is_clock
                                                                            ? std::optional(rules.run_time)
                                                                            : std::nullopt);
    if (rules.strategy == Strategy::timestamp)
        undo->compared_columns = pg::names_of(definition.columns);
    for (const pg::Expression &entry : definition.tracked)
        for (int position : entry.columns_used())
            undo->compared_columns.push_once(definition.columns[position].name);
    return undo;
}

} // namespace

Changes::Changes(const Definition &definition, const Candidates &candidates, bool dry_run)
    : closes(place_columns(definition), 2, candidates_kilobytes()),
      overwrites(overwrite_columns(definition), list_kilobytes()),
      inserts(insert_columns(definition), inserts_kilobytes()), undo(begin_undo_record(definition)),
      definition_(definition), candidates_(candidates), dry_run_(dry_run),
      inserted_columns_(pg::names_of(insert_columns(definition))),
      version_id_(definition.key().values(), definition.history().scale.type,
                  definition.history().layout.ids_reserved_until),
      is_deleted_{CStringGetTextDatum("False"), CStringGetTextDatum("True")} {}

void Changes::set_place(TupleTableSlot *change, const TupleTableSlot *version,
                        std::optional<Time> valid_to) const {
    pg::set(change, 0, pg::get(version, candidates_.open_fields.table));
    pg::set(change, 1, pg::get(version, candidates_.open_fields.tid));
    pg::set(change, 2, pg::nullable(valid_to));
    if (!definition_.history().distribution)
        return;
    pg::set(change, 3, pg::get(version, candidates_.open_fields.id));
    pg::set(change, 4, pg::get(version, candidates_.open_fields.valid_from));
    for (int part = 0; part < definition_.key().size(); part++)
        pg::set(change, 5 + part, pg::get(version, part));
}

void Changes::close(const TupleTableSlot *version, Time valid_to) {
    opened_--;
    if (dry_run_)
        return;
    set_place(closes.blank(), version, valid_to);
    closes.add(closes.blank());
}

void Changes::overwrite(const Values &values, std::optional<Time> valid_to) {
    opened_ -= valid_to.has_value();
    if (dry_run_)
        return;
    TupleTableSlot *change = overwrites.blank();
    set_place(change, values.row, valid_to);
    int field = change->tts_tupleDescriptor->natts - definition_.overwritable.size();
    for (int column : definition_.overwritable)
        pg::set(change, field++, pg::get(values.overwritten_by, candidates_.source_fields.columns + column));
    overwrites.add(change);
}

void Changes::insert(const Values &values, const OpenVersion &version, std::optional<Time> valid_to) {
    opened_ += !valid_to;
    if (dry_run_)
        return;
    TupleTableSlot *row = inserts.blank();
    int field = definition_.columns.size();
    std::copy_n(values.row->tts_values + values.first_column, field, row->tts_values);
    std::copy_n(values.row->tts_isnull + values.first_column, field, row->tts_isnull);
    if (values.overwritten_by)
        for (int column : definition_.overwritable)
            pg::set(row, column, pg::get(values.overwritten_by, candidates_.source_fields.columns + column));

    pg::set(row, field++, pg::present(version_id_(values.row, version.valid_from)));
    pg::set(row, field++, pg::nullable(version.updated_at));
    pg::set(row, field++, pg::nullable(version.valid_from));
    pg::set(row, field++, pg::nullable(valid_to ? valid_to : definition_.history().open_end));
    if (field < inserted_columns_.size())
        pg::set(row, field, pg::present(is_deleted_[version.tombstone]));
    if (writer_)
        writer_->insert(row);
    else
        inserts.add(row);
}

void Changes::end() {
    closes.end();
    overwrites.end();
    inserts.end();
}

} // namespace scd2::snapshot
