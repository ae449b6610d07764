#include "runlog/undo_record.h"

#include <xxhash.h>

extern "C" {
#include "port/pg_bswap.h"
#include "utils/date.h"
#include "utils/uuid.h"
}

namespace scd2::runlog {
namespace {

constexpr int part_bytes = UndoRecord::marks_per_part * sizeof(uint64);
constexpr int spool_kilobytes = 1024;

uint64 hash_number(int64 number, uint64 seed) {
    uint64 bytes = pg_hton64(number);
    return XXH3_64bits_withSeed(&bytes, sizeof bytes, seed);
}

uint64 hash_digits(int64 number, uint64 seed) {
    std::array<char, MAXINT8LEN + 1> digits;
    return XXH3_64bits_withSeed(digits.data(), pg_lltoa(number, digits.data()), seed);
}

} // namespace

LastingHash::LastingHash(const pg::Columns &key_parts) {
    for (const pg::Column &column : key_parts) {
        Oid output;
        bool varlena;
        Part &part = parts_.push({getBaseType(column.type), {}});
        getTypeOutputInfo(part.type, &output, &varlena);
        fmgr_info(output, &part.output);
        fixed_text_.include(part.type);
    }
}

// Integers go by their text, which they share with numeric.
uint64 LastingHash::hash_part(Part &part, Datum value, uint64 seed) const {
    switch (part.type) {
    case INT2OID:
        return hash_digits(DatumGetInt16(value), seed);
    case INT4OID:
        return hash_digits(DatumGetInt32(value), seed);
    case INT8OID:
        return hash_digits(DatumGetInt64(value), seed);
    case DATEOID: {
        int overflow;
        return hash_number(date2timestamp_opt_overflow(DatumGetDateADT(value), &overflow), seed);
    }
    case TIMESTAMPOID:
    case TIMESTAMPTZOID:
        return hash_number(DatumGetTimestamp(value), seed);
    case UUIDOID:
        return XXH3_64bits_withSeed(DatumGetUUIDP(value)->data, UUID_LEN, seed);
    default:
        const char *text = nullptr;
        fixed_text_([&] { text = OutputFunctionCall(&part.output, value); });
        return XXH3_64bits_withSeed(text, strlen(text), seed);
    }
}

uint64 LastingHash::operator()(pg::Values key) const {
    uint64 hash = 0;
    for (int i = 0; i < parts_.size(); i++)
        hash = key.nulls[i] ? hash + 1 : hash_part(parts_[i], key.datums[i], hash);
    return hash;
}

UndoRecord::UndoRecord(const pg::Columns &key_parts, std::optional<Timestamp> clock_time)
    : clock_time(clock_time), hash_(key_parts), full_parts_({{"marks", BYTEAOID}}, spool_kilobytes) {
    initStringInfo(&part_);
    part_.len = VARHDRSZ;
}

uint64 UndoRecord::mark(uint64 key_hash, Timestamp time) {
    return hash_number(time, key_hash);
}

void UndoRecord::add_mark(uint64 mark) {
    uint64 bytes = pg_hton64(mark);
    appendBinaryStringInfoNT(&part_, reinterpret_cast<const char *>(&bytes), sizeof bytes);
    if (part_.len >= part_bytes) {
        pg::set(full_parts_.blank(), 0, pg::present(take_part()));
        full_parts_.add(full_parts_.blank());
    }
}

// The part is valid until the next mark is added.
Datum UndoRecord::take_part() {
    SET_VARSIZE(part_.data, std::exchange(part_.len, VARHDRSZ));
    return PointerGetDatum(part_.data);
}

void UndoRecord::each_part(pg::Callback<void(Datum)> handler) {
    while (TupleTableSlot *row = full_parts_.next())
        handler(pg::get(row, 0).value);
    full_parts_.end();
    if (part_.len > VARHDRSZ)
        handler(take_part());
}

void UndoRecord::read_marks(Datum part, pg::Callback<void(uint64)> handler) {
    const bytea *marks = DatumGetByteaPP(part);
    for (size_t at = 0; at + sizeof(uint64) <= VARSIZE_ANY_EXHDR(marks); at += sizeof(uint64)) {
        uint64 bytes;
        memcpy(&bytes, VARDATA_ANY(marks) + at, sizeof bytes);
        handler(pg_ntoh64(bytes));
    }
}

} // namespace scd2::runlog
