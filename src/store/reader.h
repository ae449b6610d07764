// Turning a history table's rows into versions, whether they lie in its pages or come from a query.
#pragma once

#include "exec/heap_scan.h"
#include "store/version.h"
#include "table/history.h"
#include "table/key_reader.h"

namespace scd2::store {

// A row has the reader's columns, then the meta columns, and from a query perhaps an Address.
class Reader {
public:
    // The columns must include the key's.
    Reader(const table::History &history, const table::Key &key, const pg::Columns &columns);

    const pg::Strings &names() const { return names_; }
    const char *list_sql(const char *alias = nullptr) const {
        return pg::join(names_.map([&](const char *name) { return pg::column_sql(alias, name); }));
    }
    // Null if the rows of `table`, which is a FROM clause's contents, cannot be read in place.
    exec::HeapScan *heap(const char *table) const;

    pg_attribute_always_inline bool is_open(exec::Row &row) const {
        return row.is_null(position(Meta::valid_to)) ||
               (has_open_ends_ && is_open_end(*time(row, Meta::valid_to)));
    }
    bool is_tombstone(exec::Row &row) const { return has_tombstones_ && says_deleted(row); }
    std::optional<Time> updated_at(exec::Row &row) const { return time(row, Meta::updated_at); }
    NullableDatum id(exec::Row &row) const { return row[position(Meta::scd_id)]; }
    Period period(exec::Row &row) const;
    pg::Values key(exec::Row &row) { return key_(row); }
    // Without its address. It is valid until the next call.
    Version read(exec::Row &row);
    // The same for a row of a query.
    Version read(TupleTableSlot *slot, bool with_address);
    Address address(exec::Row &row, const exec::HeapScan *heap, exec::RowId id) const;

private:
    using Meta = table::Meta;

    int position(Meta meta) const { return first_meta_ + static_cast<int>(meta); }
    pg_attribute_always_inline std::optional<Time> time(exec::Row &row, Meta meta) const {
        NullableDatum value = row[position(meta)];
        if (value.isnull)
            return std::nullopt;
        return history_.scale.from(value.value, types_[static_cast<int>(meta)], "time");
    }
    bool is_open_end(Time end) const { return end == history_.open_end || end > last_real_end_; }
    bool says_deleted(exec::Row &row) const;

    const table::History &history_;
    table::KeyReader key_;
    pg::Strings names_;
    pg::Values values_;
    int first_meta_;
    std::array<Oid, table::all_meta.size()> types_{};
    Time last_real_end_;
    bool has_open_ends_; // other than NULL
    bool has_tombstones_;
};

} // namespace scd2::store
