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
    enum class Kind {
        none,
        int16,
        int32,
        int64,
        float4,
        float8,
        numeric,
        uuid,
        bytea,
        text,
        padded_text,
        citext,
        label
    };

    struct Label {
        Oid id;
        float4 order;
    };

    // For an array, this describes the elements.
    struct Part {
        Kind kind;
        bool is_array;
        pg::Vec<Label> labels; // of an enum, in order of id
    };

    static Part part_of(const pg::Column &column);
    static Kind kind_of(Oid type);
    static pg::Vec<Label> labels_of(Oid type);
    void add_scalar(const Part &part, NullableDatum value);
    void add_array(const Part &part, Datum value);
    void add_label(const pg::Vec<Label> &labels, Oid id);
    void add_float(float8 number);
    void add_numeric(Datum value);
    void add_text(std::string_view text);

    pg::Vec<Part> parts_;
    StringInfoData bytes_;
};

} // namespace scd2::exec
