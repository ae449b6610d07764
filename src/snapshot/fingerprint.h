// Hashing rows into marks. This runs for every row of both sides, so the common cases are inline.
//
// What is hashed is the columns' values laid out as in a heap tuple. A tuple that starts with those
// columns is therefore hashed where it lies, and any other row is laid out first. Should equal rows come out
// differently, as when only one is compressed, they are merely compared in full later.
#pragma once

#include "snapshot/candidates.h"
#include "snapshot/marks.h"

#include <xxhash.h>

namespace scd2::snapshot {

class Fingerprinter {
public:
    // The content covers the key's columns if `keys_only`, and otherwise all that can decide a row's fate.

    Fingerprinter(const Definition &definition, bool keys_only);

    // Rows with the same content have the same bytes in those columns, and the same `updated_at`.
    pg_attribute_always_inline Mark operator()(pg::Row &row, Time updated_at) {
        Mark mark{};
        XXH128_hash_t content{};
        if (word_key_) {
            NullableDatum key = row[word_key_->column];
            uint64 word = content.low64 = key.isnull ? 0 : key.value & word_key_->mask;
            mark.key = XXH3_64bits_withSeed(&word, sizeof(word), seed_);
            mark.flags = key.isnull ? Mark::doubtful : 0;
        } else {
            bool null_key = false;
            content = hash_key(row, null_key);
            mark.key = content.high64;
            mark.flags = null_key ? Mark::doubtful : 0;
        }
        if (!key_is_content_)
            content = hash_content(row);
        mark.content = {content.low64, content.high64 ^ updated_at};
        return mark;
    }

private:
    struct Field {
        int column;
        int16 length;
        uint8 alignment_mask;
        bool packable; // a short value takes a one-byte header
        uint64 mask;   // of the bits that count in a value passed by value; 0 for one passed by reference
    };

    struct KeyField {
        Field field;
        enum { bytes, hash_function, nothing } method;
        FmgrInfo *hash;
        Oid collation;
    };

    static Field field_of(int column, Oid type);
    size_t put(size_t offset, const Field &field, Datum value);
    size_t put_varlena(size_t offset, const Field &field, varlena *value);
    size_t pad(size_t offset, const Field &field);
    XXH128_hash_t hash_key(pg::Row &row, bool &null_key);
    uint64 hash_nulls(const bits8 *present) const;
    XXH128_hash_t hash_content(pg::Row &row);

    uint64 seed_;
    table::KeyReader key_;
    pg::Vec<KeyField> key_fields_;
    const Field *word_key_ = nullptr; // the key, if it is one column of integers or the like
    pg::Vec<Field> fields_;
    bool leading_;        // the fields are the first columns
    bool key_is_content_; // the key's bytes are all the fields
    char *buffer_;
    bits8 *present_;
};

} // namespace scd2::snapshot
