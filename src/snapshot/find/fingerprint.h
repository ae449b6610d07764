// Hashing rows into fingerprints. This runs for every row of both sides, so the common cases are inline.
//
// What is hashed is the columns' values laid out as in a heap tuple. A tuple that starts with those
// columns is therefore hashed where it lies, and any other row is laid out first. Should equal rows come out
// differently, as when only one is compressed, they are merely compared in full later.
#pragma once

#include "snapshot/find/fingerprint_table.h"
#include "store/key_hash.h"

namespace scd2::snapshot {

class Fingerprinter {
public:
    // The content covers these columns, which include the key's.
    Fingerprinter(const Plan &plan, const pg::Vec<int> &columns, uint64 seed);

    // Rows with the same content have the same bytes in those columns, and the same `updated_at`.
    pg_attribute_always_inline Fingerprint operator()(exec::Row &row, Time updated_at) {
        const pg::Values key = key_(row);
        const XXH128_hash_t key_hash = hash_key_.wide(key);
        const XXH128_hash_t content = key_is_content_ ? key_hash : hash_content(row);
        const Fingerprint print{key_hash.high64,
                                {content.low64, content.high64 ^ updated_at},
                                key.nulls[0] && key.are_null(key_size_) ? uint64{Fingerprint::doubtful} : 0};
        return print;
    }

private:
    struct Field {
        int column;
        int16 length;
        uint8 alignment_mask;
        bool packable; // a short value takes a one-byte header
        bool by_value;
    };

    static Field field_of(int column, Oid type);
    size_t put(size_t offset, const Field &field, Datum value);
    size_t put_varlena(size_t offset, const Field &field, varlena *value);
    size_t pad(size_t offset, const Field &field);
    uint64 hash_nulls(const bits8 *present) const;
    XXH128_hash_t hash_content(exec::Row &row);

    uint64 seed_;
    table::KeyReader key_;
    int key_size_;
    store::KeyHash hash_key_;
    pg::Vec<Field> fields_;
    bool leading_;        // the fields are the first columns
    bool key_is_content_; // the key's bytes are all the fields
    char *buffer_;
    bits8 *present_;
};

} // namespace scd2::snapshot
