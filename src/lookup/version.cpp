#include "lookup/version.h"

namespace scd2::lookup {
namespace {

using table::Meta;

pg::Vec<pg::Equality> equalities_of(const pg::Columns &columns) {
    return columns.map([](const pg::Column &column) { return pg::Equality(column); });
}

pg::Strings viewed_columns(const table::History &history) {
    pg::Strings names = pg::names_of(history.columns());
    names.append({history.layout.meta[Meta::valid_from], history.layout.meta[Meta::valid_to]});
    return names;
}

} // namespace

VersionReader::VersionReader(const Source &source)
    : source_(source), columns_(source.history.columns()), equalities_(equalities_of(columns_)),
      start_type_(source.history.column(Meta::valid_from)->type),
      end_type_(source.history.column(Meta::valid_to)->type),
      view_(source.view(viewed_columns(source.history))), kinds_{CStringGetTextDatum("insert"),
                                                                 CStringGetTextDatum("update"),
                                                                 CStringGetTextDatum("delete")},
      key_of_(source.key()), key_equalities_(equalities_of(source.key().values())),
      key_(pg::make_virtual_slot(pg::descriptor_of(source.key().values()))) {
    for (int i = 0; i < source.key().size(); i++)
        key_to_json_.push({source.key().values(), i});
}

Version *VersionReader::take_spare() {
    if (!spare_.empty())
        return spare_.pop();
    MemoryContext outer = MemoryContextSwitchTo(context_);
    auto *version = pg::make<Version>();
    version->values = pg::allocate<NullableDatum>(columns_.size());
    version->key = pg::allocate<NullableDatum>(key_equalities_.size());
    MemoryContextSwitchTo(outer);
    return version;
}

void VersionReader::release(Version *version) {
    spare_.push(version);
}

inline std::optional<Timestamp> VersionReader::time_in(int column, Oid type) {
    NullableDatum time = view_[column];
    return time.isnull ? std::nullopt : std::optional(source_.history.scale.from(time.value, type, "time"));
}

Version *VersionReader::read(HeapTupleData tuple) {
    Version *version = take_spare();
    version->memory.replace([&] {
        version->row = heap_copy_tuple_as_datum(&tuple, source_.row_type);
        view_.point_at(DatumGetHeapTupleHeader(version->row), tuple.t_len);
        std::ranges::copy(key_of_(view_), version->key);
    });
    version->end = source_.history.real_end(time_in(columns_.size() + 1, end_type_));
    std::optional<Timestamp> start = time_in(columns_.size(), start_type_);
    if (!start || version->ends_by(*start)) {
        release(version);
        return nullptr;
    }
    version->start = *start;
    for (int i = 0; i < columns_.size(); i++)
        version->values[i] = view_[i];
    return version;
}

bool VersionReader::have_same_key(const Version &a, const Version &b) const {
    for (int i = 0; i < key_equalities_.size(); i++)
        if (!key_equalities_[i](a.key[i], b.key[i]))
            return false;
    return true;
}

Datum VersionReader::key(const Change &change) const {
    const Version *version = change.before ? change.before : change.after;
    JsonObject object;
    for (int i = 0; i < key_to_json_.size(); i++) {
        pg::set(key_, i, version->key[i]);
        object.add(source_.key().parts[i].value.name, key_to_json_[i](key_));
    }
    return object.finish();
}

} // namespace scd2::lookup
