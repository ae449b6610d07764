#include "pg/settings.h"

#include "pg/errors.h"
#include "pg/text.h"

extern "C" {
#include "utils/bytea.h"
#include "utils/float.h"
#include "utils/guc.h"
}

namespace scd2::pg {
namespace {

struct OutputSettings {
    int date_style;
    int date_order;
    int interval_style;
    int float_digits;
    int bytea_format;
    pg_tz *zone;

    void exchange() {
        std::swap(DateStyle, date_style);
        std::swap(DateOrder, date_order);
        std::swap(IntervalStyle, interval_style);
        std::swap(extra_float_digits, float_digits);
        std::swap(bytea_output, bytea_format);
        std::swap(session_timezone, zone);
    }
};

} // namespace

void set_for_now(const char *name, const char *value) {
    if (!same(GetConfigOption(name, false, false), value))
        set_config_option(name, value, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
}

void with_fixed_settings(Callback<void()> body) {
    int level = NewGUCNestLevel();
    set_for_now("search_path", "pg_catalog, pg_temp");
    set_for_now("TimeZone", "UTC");
    set_for_now("DateStyle", "ISO, MDY");
    set_for_now("IntervalStyle", "postgres");
    set_for_now("extra_float_digits", "1");
    set_for_now("bytea_output", "hex");
    set_for_now("lc_monetary", "C");
    set_for_now("quote_all_identifiers", "off");
    body();
    AtEOXact_GUC(true, level);
}

void with_fixed_output(Callback<void()> body, pg_tz *zone) {
    static pg_tz *utc = nullptr;
    if (!utc)
        utc = pg_tzset("UTC");
    OutputSettings fixed{USE_ISO_DATES,    DATEORDER_MDY,    INTSTYLE_POSTGRES, 1,
                         BYTEA_OUTPUT_HEX, zone ? zone : utc};
    fixed.exchange();
    OutputSettings session = fixed;
    PG_TRY();
    { body(); }
    PG_FINALLY();
    { session.exchange(); }
    PG_END_TRY();
}

void as_role(Oid role, Callback<void()> body) {
    Oid caller;
    int flags;
    GetUserIdAndSecContext(&caller, &flags);
    with_fixed_settings([&] {
        SetUserIdAndSecContext(role, flags | SECURITY_LOCAL_USERID_CHANGE | SECURITY_RESTRICTED_OPERATION);
        body();
        SetUserIdAndSecContext(caller, flags);
    });
}

pg_tz *find_zone(const char *name) {
    int level = NewGUCNestLevel();
    rewording([&] { set_for_now("TimeZone", trim(name)); },
              [&](ErrorData &error) {
                  if (is_data_error(error))
                      restate(error, ERRCODE_INVALID_PARAMETER_VALUE,
                              psprintf("time zone \"%s\" is not recognized", name),
                              "Use a name from pg_timezone_names, such as UTC or Europe/Paris.");
              });
    pg_tz *zone = session_timezone;
    AtEOXact_GUC(true, level);
    return zone;
}

} // namespace scd2::pg
