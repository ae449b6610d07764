#include "lookup/timeline.h"

namespace scd2::lookup {
namespace {

pg::Vec<pg::Equality> equalities_of(const pg::Columns &columns) {
    return columns.map([](const pg::Column &column) { return pg::Equality(column); });
}

} // namespace

Timeline::Timeline(const Source &source)
    : source_(source), columns_(source.history.columns()), equalities_(equalities_of(columns_)),
      end_type_(source.history.column(table::Meta::valid_to)->type),
      view_(source.version_view()), kinds_{CStringGetTextDatum("insert"), CStringGetTextDatum("update"),
                                           CStringGetTextDatum("delete")},
      key_of_(source.key()), key_equalities_(equalities_of(source.key().values())),
      key_(pg::make_virtual_slot(pg::descriptor_of(source.key().values()))) {
    for (int i = 0; i < source.key().size(); i++)
        key_to_json_.push({source.key().values(), i});
    for (Place &place : places_) {
        place.version.values = pg::allocate<NullableDatum>(columns_.size());
        place.version.key = pg::allocate<NullableDatum>(key_equalities_.size());
    }
}

void Timeline::add(HeapTupleData tuple, Step step) {
    const Version *next = hold(tuple);
    // dbt can leave empty periods. Skipping them here spares the scan a test of every row.
    if (next->end && *next->end <= next->start)
        return;
    if (previous_ && !have_same_key(*previous_, *next))
        finish(step);
    step(std::exchange(previous_, next), next);
}

void Timeline::finish(Step step) {
    if (previous_)
        step(std::exchange(previous_, nullptr), nullptr);
}

Datum Timeline::key(const Change &change) const {
    const Version *version = change.before ? change.before : change.after;
    JsonObject object;
    for (int i = 0; i < key_to_json_.size(); i++) {
        pg::set(key_, i, version->key[i]);
        object.add(source_.key().parts[i].value.name, key_to_json_[i](key_));
    }
    return object.finish();
}

bool Timeline::have_same_key(const Version &a, const Version &b) const {
    for (int i = 0; i < key_equalities_.size(); i++)
        if (!key_equalities_[i](a.key[i], b.key[i]))
            return false;
    return true;
}

const Version *Timeline::hold(HeapTupleData tuple) {
    Place &place = places_[previous_ == &places_[0].version ? 1 : 0];
    Version &version = place.version;

    place.memory.replace([&] {
        version.row = heap_copy_tuple_as_datum(&tuple, source_.row_type);
        view_.point_at(DatumGetHeapTupleHeader(version.row), tuple.t_len);
        std::ranges::copy(key_of_(view_), version.key);
    });

    const pg::TimeScale &scale = source_.history.scale;
    version.end.reset();
    if (NullableDatum end = view_[columns_.size() + 1]; !end.isnull)
        version.end = scale.from(end.value, end_type_, "time");
    if (version.end == source_.history.open_end)
        version.end.reset();
    version.start = DatumGetTimestamp(view_[columns_.size()].value);
    for (int i = 0; i < columns_.size(); i++)
        version.values[i] = view_[i];

    return &version;
}

} // namespace scd2::lookup
