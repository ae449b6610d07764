// The arguments of scd2_snapshot(), checked as far as is possible without the catalogs.
#pragma once

#include "rules/decide.h"
#include "table/layout.h"

namespace scd2::snapshot {

using namespace rules; // a run is those rules applied

enum class OnNewColumn { version, fill, error };

// A null string was not given.
struct Options {
    const char *source;
    RangeVar *target;
    table::LayoutOptions layout;

    Strategy strategy;
    const char *cols;
    const char *untracked_cols;
    bool overwrite_untracked;
    OnNewColumn on_new_column;

    HardDeletes hard_deletes;
    const char *delete_scope;
    const char *deleted_when;

    OnDuplicate on_duplicate;
    const char *updated_at;
    const char *order_by;
    const char *first_valid_from;
    Interval *max_future;
    const char *as_of;
    bool backfill;
    const char *extracted_at;

    double max_delete_ratio;
    std::optional<double> max_change_ratio;
    bool dry_run;
    bool force;
    bool keep_enums;
    const char *exclude_cols;
    const char *job; // that makes this call
};

Options read_options(const pg::NamedArguments &arguments);

void warn_unused(const char *option, const char *hint);

// Raises 22023.
[[noreturn]] void refuse_option(const char *message, const char *hint);

} // namespace scd2::snapshot
