// Times with and without a zone.
#pragma once

#include "pg/settings.h"

namespace scd2::pg {

// Turns times of any kind into values of one type, timestamp or timestamptz. Zoneless times are in `zone`.
struct TimeScale {
    Oid type;
    pg_tz *zone;

    // Whether from() takes values of this type.
    static bool converts(Oid from_type);

    // Text must be ISO 8601. `what` names the value in errors.
    Timestamp from(Datum value, Oid from_type, const char *what) const {
        return from_type == type ? DatumGetTimestamp(value) : convert(value, from_type, what);
    }
    // Whether from() can give one reading for two instants, because the zone's clocks are set back.
    bool can_repeat(Oid from_type) const;
    // If the clock shows this instant's reading for the second time, the reading at which it has caught up.
    std::optional<Timestamp> end_of_repetition(TimestampTz instant) const;

    Timestamp from_instant(TimestampTz instant) const;
    TimestampTz to_instant(Timestamp time) const;

    // Takes any spelling that the server does, unless its meaning depends on DateStyle.
    Timestamp parse(const char *text, const char *what) const;
    // ISO form, in UTC if the type has a zone.
    const char *text(Timestamp time) const;
    // Appends the same.
    void append_text(StringInfo out, Timestamp time) const;
    // A constant of the type.
    const char *sql(Timestamp time) const;

private:
    Timestamp convert(Datum value, Oid from_type, const char *what) const;
};

// Whether the text starts like an ISO 8601 date, or is an infinity.
bool looks_like_iso_time(const char *text);

// Whether the zones have one name, or are the same fixed offset.
bool same_zone(pg_tz *a, pg_tz *b);

} // namespace scd2::pg
