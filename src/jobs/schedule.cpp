// scd2_schedule().
#include "jobs/schedule.h"

#include "jobs/names.h"
#include "pg/compat.h"
#include "snapshot/options.h"
#include "table/extension.h"

extern "C" {
#include "catalog/namespace.h"
#include "commands/dbcommands.h"
#include "commands/extension.h"
#include "tcop/utility.h"
#include "utils/guc.h"
}

namespace scd2::jobs {
namespace {

constexpr const char *without_cron = "With another scheduler, pass cron => false.";

// Null if cron's fields cannot keep that distance evenly.
const char *cron_schedule(const Interval &every) {
    if (every.month != 0) {
        const bool fits = every.day == 0 && every.time == 0 && MONTHS_PER_YEAR % every.month == 0;
        return fits ? psprintf("0 0 1 */%d *", every.month) : nullptr;
    }
    if (every.time % USECS_PER_SEC != 0)
        return nullptr;
    const int64 seconds = int64{every.day} * SECS_PER_DAY + every.time / USECS_PER_SEC;
    if (seconds < SECS_PER_MINUTE)
        return psprintf("%d seconds", int(seconds));
    if (seconds < SECS_PER_HOUR && seconds % SECS_PER_MINUTE == 0 && SECS_PER_HOUR % seconds == 0)
        return psprintf("*/%d * * * *", int(seconds / SECS_PER_MINUTE));
    if (seconds < SECS_PER_DAY && seconds % SECS_PER_HOUR == 0 && SECS_PER_DAY % seconds == 0)
        return psprintf("0 */%d * * *", int(seconds / SECS_PER_HOUR));
    if (seconds == SECS_PER_DAY)
        return "0 0 * * *";
    return seconds == int64{7} * SECS_PER_DAY ? "0 0 * * 0" : nullptr;
}

// pg_cron keeps each role's names apart.
const char *cron_name(const char *job) {
    return psprintf("scd2 %s", job);
}

const char *command_for(const char *job) {
    return psprintf(
        "SELECT * FROM %s(%s)",
        quote_qualified_identifier(get_namespace_name(table::Extension::current().schema), "scd2_run"),
        quote_literal_cstr(job));
}

bool has_cron() {
    return OidIsValid(get_extension_oid("pg_cron", true));
}

void check_cron(const char *job, const char *schedule) {
    const char *home = GetConfigOption("cron.database_name", true, false);
    const char *here = get_database_name(MyDatabaseId);
    if (!has_cron() && home && !pg::same(home, here))
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg("pg_cron keeps its jobs in another database"),
                errhint("Pass cron => false, and in the database that cron.database_name names, do: "
                        "SELECT cron.schedule_in_database(%s, %s, %s, %s);",
                        quote_literal_cstr(psprintf("%s in %s", cron_name(job), here)),
                        quote_literal_cstr(schedule), quote_literal_cstr(command_for(job)),
                        quote_literal_cstr(here)));
    if (!has_cron())
        ereport(
            ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE), errmsg("pg_cron is not installed"),
            errhint("%s Or install pg_cron, add it to shared_preload_libraries, set cron.database_name to "
                    "this database, restart, and do: CREATE EXTENSION pg_cron;",
                    without_cron));
    if (!pg::may_use_schema(get_namespace_oid("cron", false)))
        ereport(ERROR, errcode(ERRCODE_INSUFFICIENT_PRIVILEGE), errmsg("permission denied to use pg_cron"),
                errhint("%s Or have a superuser do: GRANT USAGE ON SCHEMA cron TO %s;", without_cron,
                        quote_identifier(GetUserNameFromId(GetUserId(), false))));
}

void check_cron_counts_seconds() {
    bool counts = false;
    pg::with_fixed_settings([&] {
        counts =
            pg::run(
                R"(SELECT FROM pg_extension WHERE extname = 'pg_cron' AND extversion !~ '^1\.[0-4](\D|$)')")
                .count > 0;
    });
    if (!counts)
        snapshot::refuse_option("pg_cron before 1.5 cannot run a job more often than once a minute",
                                psprintf("Give '1 minute', or update pg_cron. %s", without_cron));
}

void leave_cron(const char *job) {
    if (runlog::is_run_by_cron(job) && has_cron())
        pg::with_fixed_settings([&] {
            pg::run(
                "SELECT cron.unschedule(jobid) FROM cron.job WHERE jobname = $1 AND username = CURRENT_USER",
                {cron_name(job)});
        });
}

// Returns pg_cron's schedule, if it has one.
const char *schedule(const char *job, const Interval &every, bool cron) {
    const Interval nothing{};
    if (every.month < 0 || every.day < 0 || every.time < 0 || memcmp(&every, &nothing, sizeof(every)) == 0 ||
        every.month > 100 * MONTHS_PER_YEAR)
        snapshot::refuse_option("every must be a positive interval of at most 100 years",
                                "Give one such as '5 minutes', or NULL to unschedule.");
    if (!pg::contains(runlog::read_job_names(), job))
        refuse_unknown_job(job);
    const char *fields = cron ? cron_schedule(every) : nullptr;
    if (cron && !fields)
        snapshot::refuse_option(
            "pg_cron cannot keep that interval",
            psprintf("Give up to 59 seconds, minutes that divide an hour, hours that divide a "
                     "day, a day, a week, or months that divide a year. %s",
                     without_cron));
    if (cron) {
        check_cron(job, fields);
        if (std::string_view(fields).ends_with("seconds"))
            check_cron_counts_seconds();
        const char *command = command_for(job);
        pg::with_fixed_settings([&] {
            pg::run("SELECT cron.schedule($1, $2, $3)", {cron_name(job), fields, command});
        });
    } else
        leave_cron(job);
    runlog::store_schedule(job, &every, cron);
    return fields;
}

} // namespace

void unschedule(const char *job) {
    leave_cron(job);
    runlog::store_schedule(job, nullptr, false);
}

} // namespace scd2::jobs

SQL_FUNCTION(scd2_schedule) {
    using namespace scd2;
    table::Extension::current();
    PreventCommandIfReadOnly("scd2_schedule()");
    const pg::NamedArguments arguments = pg::NamedArguments::of(fcinfo);
    const char *job = jobs::job_in(arguments);
    MemoryContext context = CurrentMemoryContext;
    const char *fields = nullptr;
    pg::with_spi([&] {
        if (!PG_ARGISNULL(0))
            fields = jobs::schedule(job, *PG_GETARG_INTERVAL_P(0),
                                    !arguments.text("cron") || arguments.flag("cron"));
        else if (pg::contains(runlog::read_job_names(), job))
            jobs::unschedule(job);
        else
            jobs::refuse_unknown_job(job);
        fields = fields ? MemoryContextStrdup(context, fields) : nullptr;
    });
    fcinfo->isnull = !fields;
    return fields ? CStringGetTextDatum(fields) : 0;
}
