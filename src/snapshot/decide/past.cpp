#include "snapshot/decide/past.h"

#include "store/budget.h"
#include "store/key_list.h"

namespace scd2::snapshot {

Pasts::Pasts(const Plan &plan, Candidates &candidates, pg::Progress &progress)
    : plan_(plan), versions_(plan.key().sortable(), {}, store::list_kilobytes()) {
    if (!plan.target.created && candidates.source_rows.size() > 0) {
        progress.begin("reading the past of new keys");
        store::KeyList keys(plan.history(), plan.key());
        exec::Sorter &rows = candidates.source_rows;
        store::VersionSort &open = candidates.open_versions;
        pg::Scratch scratch;
        open.start();
        auto add_unless_open = [&](pg::Values key) {
            progress.count_row();
            if (!open.skip_to(key))
                keys.add(key);
        };
        if (plan.rules.on_duplicate != OnDuplicate::error)
            candidates.each_key(add_unless_open);
        else // the same without copying a row; a key that comes twice will be refused
            for (rows.start(); rows.current(); rows.advance())
                scratch.use([&] { add_unless_open(rows.current()); });
        keys.read({.table = evolved_table_sql(plan), .columns = plan.key().inputs(), .addresses = false},
                  [&](const store::Version &version) {
                      progress.count_row();
                      versions_.add(version);
                  });
    }
    versions_.start();
}

Past Pasts::of(pg::Values key, bool has_open_version) {
    Past past;
    for (int order; (order = versions_.compare(key)) <= 0; versions_.skip()) {
        CHECK_FOR_INTERRUPTS();
        if (order < 0)
            continue;
        if (const store::Version version = versions_.peek(); !version.period.open)
            past.add(version.period);
        else if (!has_open_version && plan_.history().distribution)
            // Each statement sees the shards anew.
            ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
                    errmsg("key %s got a version during the run", plan_.key().describe(key)),
                    errhint("Retry the transaction."));
        else if (!has_open_version)
            // A type whose hash function disagrees with its equality could cause this.
            elog(ERROR, "the open version of key %s was not found", plan_.key().describe(key));
    }
    return past;
}

} // namespace scd2::snapshot
