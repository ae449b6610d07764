// Hashing rows into marks.
#pragma once

#include "snapshot/candidates.h"
#include "snapshot/marks.h"

namespace scd2::snapshot {

class Fingerprinter {
public:
    // The content is the key's columns alone if `keys_only`, and otherwise all that can decide a row's fate.
    Fingerprinter(const Definition &definition, bool keys_only);

    // Rows with the same content have the same bytes in those columns, and the same `updated_at`.
    Mark operator()(pg::Row &row, std::optional<Time> updated_at);

private:
    struct Field {
        int column;
        int16 length;
        uint64 mask; // of the bits that count in a value passed by value; 0 for one passed by reference
    };

    struct KeyField {
        Field field;
        enum { bytes, hash_function, nothing } method;
        FmgrInfo *hash;
        Oid collation;
    };

    static Field field_of(int column, Oid type);
    char *put(char *out, const Field &field, NullableDatum value) const;
    char *put_unusual(char *out, Datum value) const;
    char *put_bytes(char *out, const char *bytes, size_t length) const;
    uint64 hash_key(std::span<const NullableDatum> parts);

    uint64 seed_;
    KeyReader key_;
    pg::Vec<KeyField> key_fields_;
    pg::Vec<Field> fields_; // last column first
    char *buffer_;
};

} // namespace scd2::snapshot
