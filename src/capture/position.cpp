#include "capture/position.h"

extern "C" {
#include "access/xact.h"
#include "libpq/pqformat.h"
}

namespace scd2::capture {
namespace {

constexpr uint32 format = 1 << 16 | sizeof(Position::Fixed);

// Calls field() for each part that has a fixed size, and list() for the others.
void each_part(auto &position, auto field, auto list) {
    field(position.fixed);
    field(position.seen.xmax);
    list(position.seen.running);
    field(position.fabric.shape);
    field(position.fabric.generation);
    list(position.fabric.leaves);
}

} // namespace

Seen Seen::by(Snapshot snapshot) {
    Seen seen{snapshot->xmax};
    for (TransactionId id : std::span(snapshot->xip, snapshot->xcnt))
        seen.running.push(id);
    if (TransactionId own = GetTopTransactionIdIfAny(); TransactionIdIsValid(own))
        seen.running.push(own);
    std::ranges::sort(seen.running);
    return seen;
}

bool Seen::contains_all_before(TransactionId limit) const {
    auto is_missed = [&](TransactionId id) {
        return TransactionIdPrecedes(id, limit) && !TransactionIdIsCurrentTransactionId(id);
    };
    for (TransactionId id = xmax; TransactionIdPrecedes(id, limit); id++)
        if (is_missed(id))
            return false;
    return std::ranges::none_of(running, is_missed);
}

bytea *pack(const pg::Vec<Position> &positions) {
    StringInfoData out;
    pq_begintypsend(&out);
    auto field = [&](const auto &value) {
        appendBinaryStringInfo(&out, reinterpret_cast<const char *>(&value), sizeof(value));
    };
    field(format);
    for (const Position &position : positions)
        each_part(position, field, [&](const auto &items) {
            field(items.size());
            std::ranges::for_each(items, field);
        });
    return pq_endtypsend(&out);
}

pg::Vec<Position> unpack(const bytea *packed) {
    pg::Vec<Position> positions;
    if (!packed)
        return positions;
    StringInfoData in{const_cast<char *>(VARDATA_ANY(packed)), static_cast<int>(VARSIZE_ANY_EXHDR(packed))};
    auto field = [&](auto &value) { pq_copymsgbytes(&in, reinterpret_cast<char *>(&value), sizeof(value)); };
    uint32 found = 0;
    for (field(found); found == format && in.cursor < in.len;)
        each_part(positions.push({}), field, [&](auto &items) {
            int count = 0;
            for (field(count); count > 0; count--)
                field(items.push({}));
        });
    return positions;
}

} // namespace scd2::capture
