// Loading the library, and the casts behind the argument types.
#include "admin/call.h"
#include "citus/citus.h"
#include "jobs/run.h"
#include "lookup/inline/inline.h"
#include "lookup/settings.h"
#include "pg/time.h"
#include "snapshot/find/finder.h"

extern "C" {
#include "utils/guc.h"

PG_MODULE_MAGIC;

PGDLLEXPORT void _PG_init(void); // NOLINT(bugprone-reserved-identifier)
}

void _PG_init(void) { // NOLINT(bugprone-reserved-identifier)
    DefineCustomBoolVariable("scd2.recent_rows", "Lets a run skip the rows that the previous run has seen.",
                             "It changes only how long a run takes.", &scd2::snapshot::recent_rows_enabled,
                             true, PGC_USERSET, 0, nullptr, nullptr, nullptr);
    DefineCustomBoolVariable(
        "scd2.debug_assume_large_tables", "Chooses finders as if every table were large.",
        "It changes only how long a run takes.", &scd2::snapshot::assume_large_tables, false, PGC_USERSET,
        GUC_NOT_IN_SAMPLE | GUC_NO_SHOW_ALL, nullptr, nullptr, nullptr);
    scd2::lookup::define_settings();
    MarkGUCPrefixReserved("scd2");
    scd2::lookup::install_inlining_hook();
    scd2::admin::apply_captured_changes = scd2::jobs::apply_captured_changes;
    scd2::citus::install();
}

// Being ours, and not the server's, it loads the library before the query is planned. Citus needs that.
SQL_FUNCTION(scd2_time_in) {
    return textin(fcinfo);
}

// The text of an array or a time, the same in every session.
SQL_FUNCTION(scd2_argument_text) {
    Oid *types;
    int count;
    get_func_signature(fcinfo->flinfo->fn_oid, &types, &count);
    const char *text = nullptr;
    scd2::pg::with_fixed_output(
        [&] { text = OidOutputFunctionCall(scd2::pg::output_function(types[0]), PG_GETARG_DATUM(0)); });
    PG_RETURN_TEXT_P(cstring_to_text(text));
}
