// scd2_join(): two histories on one timeline. Here all times are instants, and an open period ends at
// infinity.
#pragma once

#include "lookup/stream.h"
#include "lookup/table.h"

namespace scd2::lookup {

struct Span {
    TimestampTz start;
    TimestampTz end;

    Span within(const Span &other) const { return {std::max(start, other.start), std::min(end, other.end)}; }
    bool operator==(const Span &) const = default;
};

// A version as side_sql() gives it, from column `first` of a deformed row on.
struct JoinVersion {
    static constexpr int width = 3;

    Span period;
    Datum row;

    static JoinVersion in(const TupleTableSlot *slot, int first = 0) {
        return {
            {DatumGetTimestampTz(slot->tts_values[first]), DatumGetTimestampTz(slot->tts_values[first + 1])},
            slot->tts_values[first + 2]};
    }
};

struct Join {
    const Table &a;
    const Table &b;
    pg::Expression condition; // a is its first table, and b its second
    ResultStream &output;

    void add_match(Span period, Datum a_row, Datum b_row) const { add(period, a_row, pg::present(b_row)); }
    // Adds nothing if the period is empty.
    void add_gap(Span period, Datum a_row) const {
        if (period.start < period.end)
            add(period, a_row, pg::null_value);
    }

private:
    void add(Span period, Datum a_row, NullableDatum b_row) const {
        output.add(pg::nullable(period.start),
                   period.end == DT_NOEND ? pg::null_value : pg::nullable(period.end), pg::present(a_row),
                   b_row);
    }
};

// The query for one side's versions: "scd2 start", "scd2 end" and "scd2 row", and then `more` columns.
const char *side_sql(const Table &side, const char *more, const char *table = nullptr);

class Equations;

// Null unless b fits in memory.
Producer *join_by_hash(const Join &join, const Equations &equations);
// Null if a is so small that a query will be quicker.
Producer *join_by_sorting(const Join &join, const Equations &equations);
// For any condition and any size.
Producer *join_by_query(const Join &join);

} // namespace scd2::lookup
