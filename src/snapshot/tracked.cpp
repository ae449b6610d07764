#include "snapshot/tracked.h"

#include "runlog/jobs.h"

#include <xxhash.h>

namespace scd2::snapshot {
namespace {

// This is no guard: a caller who passes force may mean another one.
void check_exclusions(const Plan &plan, const runlog::Tracker &tracker, const char *remedy) {
    const Source &source = plan.source;
    for (const runlog::ExcludedColumn &excluded : tracker.excluded)
        for (int i = 0; i < source.columns.size(); i++)
            if (pg::same(source.columns[i].name, excluded.name) ||
                (source.origins[i] != 0 && source.origins[i] == strtoll(excluded.origin, nullptr, 10)))
                ereport(ERROR, errcode(ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION),
                        errmsg("this call would store column \"%s\", which a job excludes from %s",
                               source.columns[i].name, plan.history().sql),
                        errhint("Add it to exclude_cols. %s", remedy));
}

} // namespace

int64 hash_of_call(const Plan &plan, const Options &options) {
    const std::array<int64, 4> words{plan.hash, int(options.on_duplicate), options.overwrite_untracked,
                                     int(options.on_new_column)};
    uint64 hash = XXH3_64bits(words.data(), sizeof(words));
    for (const char *name : plan.source.excluded)
        hash += XXH3_64bits(name, strlen(name));
    return hash;
}

void guard_tracked_table(const Plan &plan, const Options &options, Guards &guards) {
    const std::optional<runlog::Tracker> tracker = runlog::tracker_of(plan.history(), plan.target.created);
    const bool is_own = tracker && tracker->role == GetUserId();
    if (!tracker || (is_own && options.job))
        return;
    const char *table = plan.history().sql;
    const char *remedy =
        is_own ? psprintf("To run it as it is tracked, do: SELECT * FROM scd2_run(target => %s);",
                          quote_literal_cstr(table))
               : "Have the job's role run it, or untrack the table.";
    check_exclusions(plan, *tracker, remedy);
    if (tracker->call_hash == hash_of_call(plan, options))
        return;
    pg::Strings added;
    for (const table::Fit &fit : plan.target.evolution.fits)
        if (fit.added)
            added.push(quote_identifier(fit.stored.name));
    const char *adds = added.empty() ? ""
                                     : psprintf(", and this call would store %s, which the job may exclude",
                                                pg::join(added));
    const char *job =
        is_own ? "a job"
               : psprintf("a job of role %s", quote_identifier(GetUserNameFromId(tracker->role, false)));
    guards.trip(psprintf("%s tracks %s with another definition%s", job, table, adds), remedy);
}

} // namespace scd2::snapshot
