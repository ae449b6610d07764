// Hashing rows into marks. This runs for every row of both sides, so the common cases are inline.
#pragma once

#include "snapshot/candidates.h"
#include "snapshot/marks.h"

#include <xxhash.h>

namespace scd2::snapshot {

class Fingerprinter {
public:
    // The content covers the key's columns if `keys_only`, and otherwise all that can decide a row's fate.
    // Both sides' tuples start with the same `leading_count` columns, stored alike.
    Fingerprinter(const Definition &definition, bool keys_only, int leading_count);

    // Rows with the same content have the same bytes in those columns, and the same `updated_at`.
    pg_attribute_always_inline Mark operator()(pg::Row &row, Time updated_at) {
        Mark mark{};
        uint64 word = 0;
        if (word_key_) {
            NullableDatum key = row[word_key_->column];
            word = key.isnull ? 0 : key.value & word_key_->mask;
            mark.key = XXH3_64bits_withSeed(&word, sizeof(word), seed_);
            mark.flags = key.isnull ? Mark::doubtful : 0;
        } else {
            bool null_key = false;
            mark.key = hash_key(row, null_key);
            mark.flags = null_key ? Mark::doubtful : 0;
        }
        XXH128_hash_t content = word_key_ && fields_.size() == 1 ? XXH128_hash_t{word, 0} : hash_content(row);
        mark.content = {content.low64, content.high64 ^ updated_at};
        return mark;
    }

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
    uint64 hash_key(pg::Row &row, bool &null_key);
    uint64 hash_nulls(HeapTupleHeader tuple) const;
    XXH128_hash_t hash_content(pg::Row &row);

    uint64 seed_;
    KeyReader key_;
    pg::Vec<KeyField> key_fields_;
    const Field *word_key_ = nullptr; // the key, if it is one column of integers or the like
    pg::Vec<Field> fields_;           // last column first
    bool in_place_;                   // the fields are the tuples' first attributes
    char *buffer_;
};

} // namespace scd2::snapshot
