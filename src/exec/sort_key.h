// Writing values as bytes that sort as the values do.
#pragma once

#include "pg/columns.h"

namespace scd2::exec {

// Values are in ascending order with nulls last, and text is in the order of its bytes. Equal values, and
// only those, give equal bytes.
class SortKey {
public:
    // Whether there is such a way to write each of the types.
    static bool can_write(const pg::Columns &columns);

    explicit SortKey(const pg::Columns &columns = {});

    void clear() { resetStringInfo(&bytes_); }
    void add(int column, NullableDatum value);
    void add_integer(int64 number, int size = sizeof(int64));
    std::string_view bytes() const { return {bytes_.data, static_cast<size_t>(bytes_.len)}; }

private:
    enum class Kind { none, int16, int32, int64, numeric, uuid, bytea, text, padded_text, citext, label };

    struct Label {
        Oid id;
        float4 order;
    };

    static pg::Vec<Label> labels_of(const pg::Column &column);
    void add_label(int column, Oid id);
    static Kind kind_of(const pg::Column &column);
    void add_numeric(Datum value);
    void add_text(std::string_view text);

    pg::Vec<Kind> kinds_;
    pg::Vec<pg::Vec<Label>> labels_; // of each column that is an enum, in order of id
    StringInfoData bytes_;
};

} // namespace scd2::exec
