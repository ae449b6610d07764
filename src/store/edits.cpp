#include "store/edits.h"

#include "store/budget.h"
#include "store/key_list.h"
#include "table/adopt.h"

extern "C" {
#include "utils/datum.h"
}

namespace scd2::store {
namespace {

using table::Meta;

// After its name, a change has a field for each meta column, these two flags and the values.
enum Field { sets_end_field = table::all_meta.size(), sets_values_field, values_field };

// Until takeover, a time column may differ in type from the others.
Oid time_type(const table::History &history, Meta meta) {
    return history.column(meta)->type == TIMESTAMPTZOID ? TIMESTAMPTZOID : TIMESTAMPOID;
}

bool identical(NullableDatum a, NullableDatum b, bool by_value = false, int length = -1) {
    return a.isnull || b.isnull ? a.isnull == b.isnull
                                : a.value == b.value || datum_image_eq(a.value, b.value, by_value, length);
}

} // namespace

pg::Columns inserted_columns(const table::History &history, const Shape &shape) {
    pg::Columns all;
    for (int i = 0; i < shape.inserted; i++)
        all.push(shape.columns[i]);
    all.append(table::meta_columns(history, history.column(Meta::is_deleted)));
    return all;
}

Edits::Edits(const table::History &history, const table::Key &key, const Shape &shape, Shards shards,
             bool dry_run)
    : history(history), key(key), shape(shape), dry_run(dry_run),
      names_by_key(shards == Shards::unlocked && history.distribution),
      removals(name_fields(), list_kilobytes()), ends(end_fields(), 2, sort_kilobytes()),
      changes(change_fields(), list_kilobytes()),
      inserts(inserted_columns(history, shape), inserts_kilobytes()), name_width_(name_fields().size()),
      id_of_(key.values(), history.scale.type, history.layout.ids_reserved_until),
      assigned_columns_(pg::allocate<bool>(shape.columns.size())) {}

pg::Columns Edits::name_fields() const {
    pg::Columns fields{{"partition", OIDOID}, {"tid", TIDOID}};
    if (!names_by_key)
        return fields;
    fields.append({{"old_id", TEXTOID}, {"old_start", history.scale.type}, {"old_end", history.scale.type}});
    fields.append(key_fields(key));
    return fields;
}

pg::Columns Edits::end_fields() const {
    pg::Columns fields = name_fields();
    fields.push({"valid_to", time_type(history, Meta::valid_to)});
    return fields;
}

pg::Columns Edits::change_fields() const {
    pg::Columns fields = name_fields();
    for (Meta meta : table::all_meta)
        fields.push({table::MetaNames()[meta],
                     meta == Meta::scd_id || meta == Meta::is_deleted ? TEXTOID : time_type(history, meta)});
    fields.append({{"sets_end", BOOLOID}, {"sets_values", BOOLOID}});
    for (int i = 0; i < shape.columns.size(); i++)
        fields.push(shape.columns[i]).name = psprintf("value%d", i);
    return fields;
}

pg::Values Edits::put_name(pg::Values edit, const Version &stored) const {
    stored.address.put(edit);
    if (names_by_key) {
        edit.set(2, stored.id);
        edit.set(3, pg::nullable(stored.period.start));
        edit.set(4, {Int64GetDatum(stored.period.end), stored.period.open});
        edit.from(first_key_field).assign(stored.key, key.size());
    }
    return edit.from(name_width_);
}

NullableDatum Edits::time_field(Meta meta, std::optional<Time> time) const {
    if (meta == Meta::valid_to && time == rules::infinity)
        time = history.open_end;
    if (time && !history.adopted)
        time = pg::TimeScale{time_type(history, meta), history.layout.zone}.from(TimestampGetDatum(*time),
                                                                                 history.scale.type, "time");
    return pg::nullable(time);
}

void Edits::remove(const Version &stored) {
    removed++;
    if (dry_run)
        return;
    if (journal)
        journal->add_id(stored.id, true);
    put_name(removals.blank(), stored);
    removals.add(removals.blank());
}

void Edits::change(const Version &stored, const Change &change) {
    changed++;
    if (dry_run)
        return;
    if (journal)
        journal->add_id(stored.id, change.id.has_value());
    if (journal && change.id)
        journal->add_id(pg::present(*change.id), false);
    if (change.end && !change.sets_more_than_end()) {
        put_name(ends.blank(), stored).set(0, time_field(Meta::valid_to, change.end));
        return ends.add(ends.blank());
    }

    const pg::Values fields = put_name(ExecStoreAllNullTuple(changes.blank()), stored);
    auto assign = [&](Meta meta, NullableDatum value) {
        assigned_meta_.push_once(meta);
        fields.set(static_cast<int>(meta), value);
    };
    for (auto [meta, time] : {std::pair(Meta::valid_to, change.end),
                              {Meta::valid_from, change.start},
                              {Meta::updated_at, change.updated_at}})
        if (time)
            assign(meta, time_field(meta, time));
    if (change.id)
        assign(Meta::scd_id, pg::present(*change.id));
    if (change.tombstone)
        assign(Meta::is_deleted, pg::present(is_deleted_[*change.tombstone]));
    fields.set(sets_end_field, pg::present(BoolGetDatum(change.end.has_value())));
    fields.set(sets_values_field, pg::present(BoolGetDatum(!!change.values)));
    if (change.values)
        fields.from(values_field).assign(change.values, shape.columns.size());
    if (change.values && change.columns.empty())
        std::fill_n(assigned_columns_, shape.columns.size(), true);
    for (int column : change.columns)
        assigned_columns_[column] = true;
    changes.add(changes.blank());
}

// Only for the columns that change, since the caller may have the right to update no others.
pg::Strings Edits::assignments() const {
    auto assignment = [](const char *column, const char *condition, const char *field) {
        return pg::fill("{column} = CASE WHEN {condition} THEN e.{field} ELSE t.{column} END",
                        {{"column", quote_identifier(column)}, {"condition", condition}, {"field", field}});
    };
    pg::Strings all = assigned_meta_.map([&](Meta meta) {
        const char *field = table::MetaNames()[meta];
        return assignment(history.layout.meta[meta],
                          meta == Meta::valid_to ? "e.sets_end" : psprintf("e.%s IS NOT NULL", field), field);
    });
    for (int i = 0; i < shape.columns.size(); i++)
        // A version keeps its key, and the column that picks its shard cannot be assigned to.
        if (assigned_columns_[i] &&
            !(history.distribution && pg::same(history.distribution->column, shape.columns[i].name)))
            all.push(assignment(shape.columns[i].name, "e.sets_values", psprintf("value%d", i)));
    return all;
}

void Edits::insert(const Version &version) {
    inserted++;
    if (dry_run)
        return;
    const pg::Values row = inserts.blank();
    row.assign(version.values, shape.inserted);
    const NullableDatum id = version.id.isnull ? pg::present(usual_id(version)) : version.id;
    if (journal)
        journal->add_id(id, false);
    int field = shape.inserted;
    row.set(field++, id);
    row.set(field++, pg::nullable(version.updated_at));
    row.set(field++, pg::nullable(version.period.start));
    row.set(field++, pg::nullable(version.period.open ? history.open_end : version.period.end));
    if (field < inserts.blank()->tts_nvalid)
        row.set(field, pg::present(is_deleted_[version.tombstone]));
    if (insert_through)
        insert_through->insert(inserts.blank());
    else
        inserts.add(inserts.blank());
}

pg::Vec<int> Edits::differing_columns(const Version &a, const Version &b) const {
    pg::Vec<int> columns;
    for (int i = 0; a.values.datums != b.values.datums && i < shape.columns.size(); i++)
        if (!identical(a.values[i], b.values[i], TupleDescAttr(types_, i)->attbyval,
                       TupleDescAttr(types_, i)->attlen))
            columns.push(i);
    return columns;
}

bool Edits::differ(const Version &a, const Version &b) const {
    return a.tombstone != b.tombstone || a.updated_at != b.updated_at || !identical(a.id, b.id) ||
           !differing_columns(a, b).empty();
}

void Edits::put(const Version &version, const std::optional<Version> &row) {
    if (!row)
        return insert(version);
    auto if_other = [](auto value, auto old) { return value == old ? std::nullopt : std::optional(value); };
    const pg::Vec<int> columns = differing_columns(version, *row);
    const Change difference{
        .end = if_other(version.period.end, row->period.end),
        .start = if_other(version.period.start, row->period.start),
        .updated_at = version.updated_at == row->updated_at ? std::nullopt : version.updated_at,
        .id = version.id.isnull || identical(version.id, row->id) ? std::nullopt
                                                                  : std::optional(version.id.value),
        .tombstone = if_other(version.tombstone, row->tombstone),
        .values = columns.empty() ? pg::Values() : version.values,
        .columns = columns};
    if (difference.end || difference.sets_more_than_end())
        change(*row, difference);
}

void Edits::end() {
    ends.end();
    for (exec::Spool *list : {&removals, &changes, &inserts})
        list->end();
}

} // namespace scd2::store
