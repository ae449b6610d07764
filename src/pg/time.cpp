#include "pg/time.h"

#include "pg/errors.h"
#include "pg/text.h"

extern "C" {
#include "utils/date.h"
#include "utils/datetime.h"
}

namespace scd2::pg {
namespace {

bool is_string(Oid type) {
    return type == TEXTOID || type == VARCHAROID || type == BPCHAROID;
}

// In the pattern, 9 stands for any digit.
bool starts_like(std::string_view text, std::string_view pattern) {
    return text.size() >= pattern.size() &&
           std::ranges::equal(text.substr(0, pattern.size()), pattern,
                              [](char c, char p) { return p == '9' ? c >= '0' && c <= '9' : c == p; });
}

// Whether the text fixes an instant, rather than a reading of some clock.
bool has_zone(const char *text) {
    // Only an instant reads the same in two zones.
    pg_tz *east = pg_tzset("<+01>-01");
    std::array<Datum, 2> readings;
    for (int i : {0, 1})
        with_fixed_output(
            [&] {
                readings[i] =
                    DirectFunctionCall3(timestamptz_in, CStringGetDatum(text), 0, Int32GetDatum(-1));
            },
            i == 0 ? nullptr : east);
    return DatumGetTimestampTz(readings[0]) == DatumGetTimestampTz(readings[1]);
}

// The server reads UTC+02:00 as west of Greenwich, and IST as Israel's. The text must be a valid time.
void check_zone(const char *text) {
    std::array<char, MAXDATELEN + MAXDATEFIELDS> buffer;
    std::array<char *, MAXDATEFIELDS> fields;
    std::array<int, MAXDATEFIELDS> types;
    int count = 0;
    ParseDateTime(text, buffer.data(), buffer.size(), fields.data(), types.data(), MAXDATEFIELDS, &count);
    for (int i = 0; i < count; i++) {
        const char *word = fields[i];
        int value;
        if (*word < 'a' || *word > 'z' || contains({"z", "utc", "gmt"}, word) || strchr(word, '/') ||
            DecodeSpecial(i, fields[i], &value) != UNKNOWN_FIELD)
            continue;
        const bool is_zone = pg_tzset(word);
        const bool is_name = is_zone && strlen(word) > 3 && !strpbrk(word, "0123456789");
        if (!is_name && (is_zone || types[i] == DTK_STRING))
            ereport(ERROR, errcode(ERRCODE_INVALID_TIME_ZONE_DISPLACEMENT_VALUE),
                    errmsg("the zone in \"%s\" is ambiguous", text),
                    errhint("Write Z, UTC, an offset such as +02:00, or a full name such as Asia/Kolkata."));
    }
}

Timestamp read_time(const TimeScale &scale, const char *text, int date_order) {
    // Going through an instant would move a zoneless time that the zone's clocks skip.
    bool zoned = scale.type == TIMESTAMPTZOID || has_zone(text);
    Datum time;
    with_fixed_output(
        [&] {
            DateOrder = date_order;
            time = DirectFunctionCall3(zoned ? timestamptz_in : timestamp_in, CStringGetDatum(text), 0,
                                       Int32GetDatum(-1));
        },
        scale.zone);
    return zoned ? scale.from_instant(DatumGetTimestampTz(time)) : DatumGetTimestamp(time);
}

Timestamp in_zone(PGFunction conversion, Datum value, pg_tz *zone) {
    Datum result;
    with_fixed_output([&] { result = DirectFunctionCall1(conversion, value); }, zone);
    return DatumGetTimestamp(result);
}

} // namespace

bool looks_like_iso_time(const char *text) {
    return starts_like(text, "9999-99-99") || starts_like(text, "99999999T") ||
           pg_strcasecmp(text + (text[0] == '-'), "infinity") == 0;
}

bool TimeScale::converts(Oid from_type) {
    return from_type == TIMESTAMPTZOID || from_type == TIMESTAMPOID || from_type == DATEOID ||
           is_string(from_type);
}

Timestamp TimeScale::convert(Datum value, Oid from_type, const char *what) const {
    if (from_type == DATEOID)
        return in_zone(type == TIMESTAMPOID ? date_timestamp : date_timestamptz, value, zone);
    if (!is_string(from_type))
        return in_zone(type == TIMESTAMPOID ? timestamptz_timestamp : timestamp_timestamptz, value, zone);

    const char *text = trim(string_of(value));
    Timestamp time = 0;
    rewording(
        [&] {
            if (!looks_like_iso_time(text))
                ereport(ERROR, errcode(ERRCODE_INVALID_DATETIME_FORMAT),
                        errmsg("It does not start with YYYY-MM-DD."));
            time = read_time(*this, text, DATEORDER_YMD);
        },
        [&](ErrorData &error) {
            if (is_data_error(error))
                restate(error, ERRCODE_DATATYPE_MISMATCH,
                        psprintf("%s value \"%s\" is not an ISO 8601 time", what, text),
                        "Convert it in an expression, such as to_timestamp(changed, 'DD/MM/YYYY HH24:MI').");
        });
    check_zone(text);
    return time;
}

bool TimeScale::can_repeat(Oid from_type) const {
    long offset;
    return type == TIMESTAMPOID && (from_type == TIMESTAMPTZOID || is_string(from_type)) &&
           !pg_get_timezone_offset(zone, &offset);
}

std::optional<Timestamp> TimeScale::end_of_repetition(TimestampTz instant) const {
    if (TIMESTAMP_NOT_FINITE(instant))
        return std::nullopt;
    const pg_time_t second = timestamptz_to_time_t(instant);
    const pg_time_t day_before = second - SECS_PER_DAY;
    long before;
    long after;
    int is_summer;
    pg_time_t change;
    if (pg_next_dst_boundary(&day_before, &before, &is_summer, &change, &after, &is_summer, zone) != 1 ||
        second < change || second >= change + before - after)
        return std::nullopt;
    return time_t_to_timestamptz(change + before);
}

Timestamp TimeScale::from_instant(TimestampTz instant) const {
    return from(TimestampTzGetDatum(instant), TIMESTAMPTZOID, "time");
}

TimestampTz TimeScale::to_instant(Timestamp time) const {
    return TimeScale{TIMESTAMPTZOID, zone}.from(TimestampGetDatum(time), type, "time");
}

Timestamp TimeScale::parse(const char *text, const char *what) const {
    Timestamp time = 0;
    rewording(
        [&] {
            time = read_time(*this, text, DATEORDER_MDY);
            if (time != read_time(*this, text, DATEORDER_DMY))
                ereport(ERROR, errcode(ERRCODE_INVALID_DATETIME_FORMAT),
                        errmsg("Its day and month are ambiguous."));
        },
        [&](ErrorData &error) {
            if (is_data_error(error))
                restate(error, ERRCODE_INVALID_PARAMETER_VALUE, psprintf("invalid %s: \"%s\"", what, text),
                        "Write it in ISO 8601 form, such as 2026-03-01 or 2026-03-01 12:00+00.");
        });
    check_zone(text);
    return time;
}

void TimeScale::append_text(StringInfo out, Timestamp time) const {
    char buffer[MAXDATELEN + 1];
    pg_tm parts;
    fsec_t fraction;
    if (TIMESTAMP_NOT_FINITE(time))
        EncodeSpecialTimestamp(time, buffer);
    else if (timestamp2tm(time, nullptr, &parts, &fraction, nullptr, nullptr) == 0) {
        parts.tm_isdst = 0;
        EncodeDateTime(&parts, fraction, type == TIMESTAMPTZOID, 0, nullptr, USE_ISO_DATES, buffer);
    } else
        ereport(ERROR, errcode(ERRCODE_DATETIME_VALUE_OUT_OF_RANGE), errmsg("timestamp out of range"));
    appendStringInfoString(out, buffer);
}

const char *TimeScale::text(Timestamp time) const {
    StringInfoData out;
    initStringInfo(&out);
    append_text(&out, time);
    return out.data;
}

const char *TimeScale::sql(Timestamp time) const {
    return psprintf("'%s'::%s", text(time), type_sql(type));
}

bool same_zone(pg_tz *a, pg_tz *b) {
    long offset_a;
    long offset_b;
    return a == b || (pg_get_timezone_offset(a, &offset_a) && pg_get_timezone_offset(b, &offset_b) &&
                      offset_a == offset_b);
}

} // namespace scd2::pg
