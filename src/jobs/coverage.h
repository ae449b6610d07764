// Which tables the definitions cover, now that tables have been made, renamed, swapped and dropped.
#pragma once

#include "jobs/names.h"

namespace scd2::jobs {

// The current role's jobs. Changes stay in memory until save().
class Coverage {
public:
    Coverage() : jobs_(runlog::read_jobs()) { forgotten_.append(jobs_.orphans); }

    const pg::Vec<Definition *> &definitions() const { return jobs_.definitions; }
    Definition *definition_of(const char *target) const;
    TrackedTable *table_of(const char *target) const;
    bool has_job(const char *job) const;
    // Null unless the job captures.
    const char *publication_of(const char *job) const;
    // In the order of their targets.
    pg::Vec<TrackedTable *> tables(pg::Callback<bool(const TrackedTable &)> wanted) const;
    pg::Vec<runlog::Omission *> omissions_of(const Definition &pattern) const;

    // Brings one job up to date with the catalogs, or all if `job` is null. It locks nothing.
    void refresh(const char *job);

    // Replaces the definition of the same target. `exclude` is for a pattern, and `source` for a relation.
    const Definition &define(const Definition &definition, const pg::Strings &exclude, Oid source);
    void remove(const Definition &definition);
    // For a table of a pattern.
    void leave_out(TrackedTable &table);

    void save() const;

private:
    void follow_history(TrackedTable &table);
    void follow_source(TrackedTable &table);
    void match(const Definition &pattern);
    pg::Strings reasons_to_omit(const Definition &pattern, Oid source, const char *name) const;
    void omit_partitions(const Definition &pattern, Oid source);
    void omit(const Definition &pattern, Oid source, const char *name, const char *excluded_as);
    void replace_exclude(const Definition &pattern, const pg::Strings &exclude);
    void drop(TrackedTable &table);

    runlog::Jobs jobs_;
    pg::Vec<const Definition *> changed_;
    pg::Strings forgotten_; // ids
};

// Why a run skips the table, or null.
const char *reason_to_skip(const TrackedTable &table);

} // namespace scd2::jobs
