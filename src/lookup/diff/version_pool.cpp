#include "lookup/diff/version_pool.h"

#include "runlog/lost_columns.h"

namespace scd2::lookup {
namespace {

pg::Vec<pg::Equality> equalities_of(const pg::Columns &columns) {
    return columns.map([](const pg::Column &column) { return pg::Equality(column); });
}

} // namespace

VersionPool::VersionPool(const Table &target)
    : target_(target), columns_(target.history.columns()), equalities_(equalities_of(columns_)),
      reader_(target.history, target.key(), columns_),
      view_(target.view(reader_.names())), kinds_{CStringGetTextDatum("insert"),
                                                  CStringGetTextDatum("update"),
                                                  CStringGetTextDatum("delete")},
      key_equalities_(equalities_of(target.key().values())), key_json_(target.key()) {}

Timestamp VersionPool::lost_after(int column) const {
    if (lost_after_.empty()) {
        while (lost_after_.size() < columns_.size())
            lost_after_.push(DT_NOEND);
        for (const runlog::LostColumn &lost : runlog::lost_columns(target_.history))
            lost_after_[pg::find_column(columns_, lost.name)] = target_.scale().from_instant(lost.after);
    }
    return lost_after_[column];
}

HeldVersion *VersionPool::take_spare() {
    if (!spare_.empty())
        return spare_.pop();
    MemoryContext outer = MemoryContextSwitchTo(context_);
    auto *version = pg::make<HeldVersion>();
    version->values = pg::Values::allocate(columns_.size());
    version->key = pg::Values::allocate(key_equalities_.size());
    MemoryContextSwitchTo(outer);
    return version;
}

void VersionPool::release(HeldVersion *version) {
    spare_.push(version);
}

HeldVersion *VersionPool::read(HeapTupleData tuple) {
    HeldVersion *version = take_spare();
    version->memory.replace([&] {
        version->row = heap_copy_tuple_as_datum(&tuple, target_.row_type);
        view_.point_at(DatumGetHeapTupleHeader(version->row), tuple.t_len);
        const store::Version read = reader_.read(view_);
        version->period = read.period;
        version->key.assign(read.key, key_equalities_.size());
        version->values.assign(read.values, columns_.size());
    });
    if (version->period.is_sound())
        return version;
    release(version);
    return nullptr;
}

bool VersionPool::have_same_key(const HeldVersion &a, const HeldVersion &b) const {
    for (int i = 0; i < key_equalities_.size(); i++)
        if (!key_equalities_[i](a.key[i], b.key[i]))
            return false;
    return true;
}

} // namespace scd2::lookup
