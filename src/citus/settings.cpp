#include "citus/settings.h"

#include "citus/catalog.h"
#include "citus/placement.h"
#include "citus/statements.h"
#include "pg/compat.h"
#include "pg/settings.h"

extern "C" {
#include "mb/pg_wchar.h"
#include "utils/float.h"
#include "utils/guc.h"
}

namespace scd2::citus {
namespace {

struct Setting {
    const char *name;
    const char *value; // null for the worker's own
};

using Settings = pg::Vec<Setting>;

// What the innermost with_shared_settings() has given the workers.
const Settings *shared = nullptr;

const char *value_of(const char *name) {
    return pstrdup(GetConfigOption(name, false, false));
}

// Lasts until the caller's GUC nest level ends.
void set_for_now(const Setting &setting) {
    if (!pg::same(GetConfigOption(setting.name, false, false), setting.value))
        set_config_option(setting.name, setting.value, PGC_USERSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0,
                          false);
}

std::array<Setting, 4> portable_formats() {
    const char *dates = DateOrder == DATEORDER_DMY   ? "ISO, DMY"
                        : DateOrder == DATEORDER_YMD ? "ISO, YMD"
                                                     : "ISO, MDY";
    return {{{"DateStyle", dates},
             {"IntervalStyle", "postgres"},
             {"extra_float_digits", "1"},
             {"bytea_output", "hex"}}};
}

// Those of applications and extensions, unless they come from this server's files.
bool is_callers_own(const config_generic &variable) {
    std::string_view name = variable.name;
    return variable.context == PGC_USERSET && variable.source >= PGC_S_GLOBAL &&
           !(variable.flags & GUC_SUPERUSER_ONLY) && !name.starts_with("citus.") &&
           (name.find('.') != name.npos || name == "timezone_abbreviations");
}

Settings settings_to_share() {
    Settings settings;
    for (const Setting &format : portable_formats())
        settings.push(format);
    for (const char *name : {"TimeZone", "lc_monetary", "lc_numeric", "lc_time", "default_text_search_config",
                             "xmlbinary", "xmloption"})
        settings.push({name, value_of(name)});
    for (const config_generic *variable : pg::all_settings())
        if (is_callers_own(*variable))
            settings.push({pstrdup(variable->name), value_of(variable->name)});
    return settings;
}

const char *value_in(const Settings *settings, const char *name) {
    if (settings)
        for (const Setting &setting : *settings)
            if (pg::same(setting.name, name))
                return setting.value;
    return nullptr;
}

// Citus forwards SET LOCAL within a block, and repeats it on each connection that joins the transaction.
void send(const Settings &settings) {
    if (settings.empty())
        return;
    pg::Strings statements = settings.map([](const Setting &setting) -> const char * {
        return psprintf("SET LOCAL %s TO %s;", quote_identifier(setting.name),
                        setting.value ? quote_literal_cstr(setting.value) : "DEFAULT");
    });
    int level = NewGUCNestLevel();
    set_for_now({"citus.propagate_set_commands", "local"});
    pg::run(psprintf("DO %s", quote_literal_cstr(psprintf("BEGIN %s END", pg::join(statements, " ")))));
    // Here they are not to take effect.
    AtEOXact_GUC(false, level);
}

// Otherwise a query that only reads would reach the workers outside any transaction, and so without them.
void begin_distributed_transaction() {
    pg::run("SELECT pg_catalog.create_intermediate_result('scd2', 'SELECT 1')");
}

struct ResultFormats {
    int dates;
    int intervals;
    int float_digits;

    static void exchange(void *self) {
        auto *formats = static_cast<ResultFormats *>(self);
        std::swap(DateStyle, formats->dates);
        std::swap(IntervalStyle, formats->intervals);
        std::swap(extra_float_digits, formats->float_digits);
    }
};

} // namespace

void in_database_encoding(pg::Callback<void()> body) {
    const int clients = pg_get_client_encoding();
    if (clients == GetDatabaseEncoding() || !is_installed())
        return body();
    SetClientEncoding(GetDatabaseEncoding());
    PG_TRY();
    { body(); }
    PG_FINALLY();
    { SetClientEncoding(clients); }
    PG_END_TRY();
}

void with_portable_constants(pg::Callback<void()> body) {
    int level = NewGUCNestLevel();
    for (const Setting &format : portable_formats())
        set_for_now(format);
    in_database_encoding(body);
    AtEOXact_GUC(true, level);
}

void with_shared_settings(pg::Callback<void()> body) {
    const Settings *outer = shared;
    const Settings wanted = settings_to_share();
    // Then the workers may have a SET LOCAL of the caller's, which has to come back.
    const bool caller_shares = pg::same(value_of("citus.propagate_set_commands"), "local");
    Settings changes;
    Settings former;
    for (const Setting &setting : wanted)
        if (const char *value = value_in(outer, setting.name); !pg::same(value, setting.value)) {
            changes.push(setting);
            former.push({setting.name, !value && caller_shares ? value_of(setting.name) : value});
        }

    if (!outer)
        begin_distributed_transaction();
    send(changes);
    shared = &wanted;
    PG_TRY();
    {
        with_retry_after_moves([&] { in_database_encoding(body); });
    }
    PG_FINALLY();
    { shared = outer; }
    PG_END_TRY();
    // After an error, the rollback does this.
    send(former);
}

void with_fixed_settings(pg::Callback<void()> body) {
    // The outer call notes the caller's settings while they are still in force.
    with_shared_settings([&] { pg::with_fixed_settings([&] { with_shared_settings(body); }); });
}

const char *portable_result_sql() {
    return psprintf("%s()", function_sql("scd2_portable_result"));
}

// The formats last as long as the query's memory. Only Citus's connections read a result in one go.
SQL_FUNCTION(scd2_portable_result) {
    FmgrInfo *function = fcinfo->flinfo;
    if (!function->fn_extra && std::string_view(application_name).starts_with("citus_internal")) {
        auto *formats = pg::allocate<ResultFormats>(1, function->fn_mcxt);
        auto *restore = pg::allocate<MemoryContextCallback>(1, function->fn_mcxt);
        *formats = {USE_ISO_DATES, INTSTYLE_POSTGRES, 1};
        *restore = {ResultFormats::exchange, formats, nullptr};
        ResultFormats::exchange(formats);
        MemoryContextRegisterResetCallback(function->fn_mcxt, restore);
    }
    function->fn_extra = function;
    PG_RETURN_BOOL(true);
}

} // namespace scd2::citus
