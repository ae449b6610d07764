#include "snapshot/tracked.h"

#include "runlog/jobs.h"

#include <xxhash.h>

namespace scd2::snapshot {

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
    if (!tracker || tracker->call_hash == hash_of_call(plan, options))
        return;
    const char *table = plan.history().sql;
    pg::Strings added;
    for (const table::Fit &fit : plan.target.evolution.fits)
        if (fit.added)
            added.push(quote_identifier(fit.stored.name));
    const char *adds = added.empty() ? ""
                                     : psprintf(", and this call would store %s, which the job may exclude",
                                                pg::join(added));
    if (tracker->role != GetUserId())
        guards.trip(psprintf("a job of role %s tracks %s with another definition%s",
                             quote_identifier(GetUserNameFromId(tracker->role, false)), table, adds),
                    "Have that role run its job, or untrack the table.");
    else if (!options.job)
        guards.trip(psprintf("a job tracks %s with another definition%s", table, adds),
                    psprintf("To run it as it is tracked, do: SELECT * FROM scd2_run(target => %s);",
                             quote_literal_cstr(table)));
}

} // namespace scd2::snapshot
