#include "store/edits.h"

#include "store/budget.h"
#include "table/adopt.h"

namespace scd2::store {
namespace {

using table::Meta;

// After its name, a change has a field for each meta column, these two flags and the values.
enum Field { sets_end_field = table::all_meta.size(), sets_values_field, values_field };

// Until takeover, a time column may differ in type from the others.
Oid time_type(const table::History &history, Meta meta) {
    return history.column(meta)->type == TIMESTAMPTZOID ? TIMESTAMPTZOID : TIMESTAMPOID;
}

} // namespace

pg::Columns inserted_columns(const table::History &history, const pg::Columns &columns) {
    pg::Columns all;
    all.append(columns);
    all.append(table::meta_columns(history, history.column(Meta::is_deleted)));
    return all;
}

Edits::Edits(const table::History &history, const table::Key &key, const pg::Columns &columns, Shards shards,
             bool dry_run)
    : history(history), key(key), columns(columns),
      names_by_key(shards == Shards::unlocked && history.distribution),
      removals(name_fields(), list_kilobytes()), ends(end_fields(), 2, sort_kilobytes()),
      changes(change_fields(), list_kilobytes()),
      inserts(inserted_columns(history, columns), inserts_kilobytes()), dry_run_(dry_run),
      name_width_(name_fields().size()),
      id_of_(key.values(), history.scale.type, history.layout.ids_reserved_until),
      assigned_columns_(pg::allocate<bool>(columns.size())) {}

pg::Columns Edits::name_fields() const {
    pg::Columns fields{{"partition", OIDOID}, {"tid", TIDOID}};
    if (!names_by_key)
        return fields;
    fields.append({{"old_id", TEXTOID}, {"old_start", history.scale.type}});
    for (int i = 0; i < key.size(); i++)
        fields.push(key.parts[i].value).name = psprintf("part%d", i);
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
    for (int i = 0; i < columns.size(); i++)
        fields.push(columns[i]).name = psprintf("value%d", i);
    return fields;
}

pg::Values Edits::put_name(pg::Values edit, const Version &stored) const {
    stored.address.put(edit);
    if (names_by_key) {
        edit.set(2, stored.id);
        edit.set(3, pg::nullable(stored.period.start));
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
    if (dry_run_)
        return;
    put_name(removals.blank(), stored);
    removals.add(removals.blank());
}

void Edits::change(const Version &stored, const Change &change) {
    changed++;
    if (dry_run_)
        return;
    if (change.end && !change.start && !change.updated_at && !change.id && !change.tombstone &&
        !change.values) {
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
        fields.from(values_field).assign(change.values, columns.size());
    if (change.values && change.columns.empty())
        std::fill_n(assigned_columns_, columns.size(), true);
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
    for (int i = 0; i < columns.size(); i++)
        // A version keeps its key, and the column that picks its shard cannot be assigned to.
        if (assigned_columns_[i] &&
            !(history.distribution && pg::same(history.distribution->column, columns[i].name)))
            all.push(assignment(columns[i].name, "e.sets_values", psprintf("value%d", i)));
    return all;
}

void Edits::insert(const Version &version) {
    inserted++;
    if (dry_run_)
        return;
    const pg::Values row = inserts.blank();
    row.assign(version.values, columns.size());
    int field = columns.size();
    row.set(field++, version.id.isnull ? pg::present(id_of_(version.key, version.period.start)) : version.id);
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

void Edits::end() {
    ends.end();
    for (exec::Spool *list : {&removals, &changes, &inserts})
        list->end();
}

} // namespace scd2::store
