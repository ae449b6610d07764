#include "table/undo_record.h"

#include <xxhash.h>

extern "C" {
#include "port/pg_bswap.h"
}

namespace scd2::table {
namespace {

constexpr int part_bytes = 256 * 1024;
constexpr int spool_kilobytes = 1024;

} // namespace

UndoRecord::UndoRecord(const pg::Columns &key_parts, Oid time_type, std::optional<Timestamp> clock_time)
    : clock_time(clock_time), ids_(key_parts, time_type),
      full_parts_({{"marks", BYTEAOID}}, spool_kilobytes) {
    initStringInfo(&part_);
    part_.len = VARHDRSZ;
}

uint64 UndoRecord::mark(uint64 key_hash, Timestamp time) {
    // A dump may be restored on a machine with the other byte order.
    uint64 bytes = pg_hton64(time);
    return XXH3_64bits_withSeed(&bytes, sizeof bytes, key_hash);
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

} // namespace scd2::table
