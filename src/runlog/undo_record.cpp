#include "runlog/undo_record.h"

#include "runlog/access.h"

#include <xxhash.h>

extern "C" {
#include "port/pg_bswap.h"
#include "utils/date.h"
#include "utils/numeric.h"
#include "utils/uuid.h"
}

namespace scd2::runlog {
namespace {

uint64 hash_number(int64 number, uint64 seed) {
    uint64 bytes = pg_hton64(number);
    return XXH3_64bits_withSeed(&bytes, sizeof bytes, seed);
}

uint64 hash_digits(int64 number, uint64 seed) {
    std::array<char, MAXINT8LEN + 1> digits;
    return XXH3_64bits_withSeed(digits.data(), pg_lltoa(number, digits.data()), seed);
}

} // namespace

LastingHash::LastingHash(const pg::Columns &key_parts, bool by_number) : by_number_(by_number) {
    for (const pg::Column &column : key_parts) {
        Part &part = parts_.push({getBaseType(column.type), {}});
        fmgr_info(pg::output_function(part.type), &part.output);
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
        if (by_number_ && part.type == NUMERICOID)
            text = numeric_normalize(DatumGetNumeric(value));
        else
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

UndoRecord::UndoRecord(const table::History &history, const table::Key &key,
                       std::optional<Timestamp> clock_time)
    : clock_time(clock_time), key_(key), hash_(key.values()), wanted_(SequelsWanted::of(history)) {}

void UndoRecord::watch(store::Edits &edits, bool edits_past) {
    edits.journal = this;
    if (!edits_past)
        return;
    columns_ = edits.shape.columns;
    key_columns_ =
        key_.inputs().map([&](const pg::Column &column) { return pg::find_column(columns_, column.name); });
    pack_.emplace(columns_);
}

uint64 UndoRecord::mark(uint64 key_hash, Timestamp time) {
    return hash_number(time, key_hash);
}

uint64 UndoRecord::hash_id(std::string_view id) {
    return XXH3_64bits(id.data(), id.size());
}

void UndoRecord::add_id(NullableDatum id, bool removed) {
    if (id.isnull)
        return;
    StringInfo out = ids_.next();
    pq_sendbyte(out, removed ? removed_id : written_id);
    if (removed)
        pack_text(out, pg::string_of(id.value));
    else
        pq_sendint64(out, hash_id(pg::view_of(id.value)));
}

void UndoRecord::remove_boundary(const store::Version &version, bool gap, std::optional<Timestamp> survivor) {
    boundaries++;
    if (!gap && (wanted_.survivors || !survivor))
        survivors_.add({hash_(version.key), survivor.value_or(rules::infinity), left_by_edit});
    edits_.add({hash_(version.key), gap ? version.period.end : version.period.start,
                gap                 ? removed_gap
                : version.tombstone ? removed_tombstone
                                    : removed_version,
                (*pack_)(version, survivor, gap ? key_columns_ : pg::Vec<int>())});
}

void UndoRecord::save(const table::History &history, int64 run_id) {
    static SPIPlanPtr plan = nullptr;
    int64 part = 0;
    marks_.each([&](Datum marks, Timestamp) {
        run_as_owner(plan,
                     "INSERT INTO {schema}.scd2_undo_marks VALUES ($1::uuid, $2, $3, clock_timestamp(), $4)",
                     {history.layout.id, run_id, part++, {BYTEAOID, marks}});
    });
    keep(history, "edits", run_id, edits_, columns_);
    keep(history, "ids", run_id, ids_);
    keep(history, "overwrites", run_id, overwrites_, overwritable);
    keep(history, "survivors", run_id, survivors_);
    if (forgets_events)
        forget_events(history);
    keep(history, "events", run_id, events, event_columns);
}

} // namespace scd2::runlog
