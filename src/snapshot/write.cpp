#include "snapshot/write.h"

#include "pg/errors.h"
#include "snapshot/decide/merge.h"
#include "store/key_list.h"

extern "C" {
#include "commands/vacuum.h"
}

namespace scd2::snapshot {
namespace {

bool is_about_open_index(const Plan &plan, const ErrorData &error) {
    // A worker's error names a shard's index, whose name starts like that of the table's. COPY loses its
    // code.
    constexpr int uncut_length = 32;
    return std::ranges::any_of(plan.target.open_indexes, [&](const table::OpenIndex &index) {
        if (!plan.history().distribution)
            return error.sqlerrcode == ERRCODE_UNIQUE_VIOLATION &&
                   pg::same(index.name, error.constraint_name);
        return (error.sqlerrcode == ERRCODE_UNIQUE_VIOLATION || error.sqlerrcode == ERRCODE_INTERNAL_ERROR) &&
               strstr(error.message, pnstrdup(index.name, uncut_length));
    });
}

// Without any, the planner takes one row in 200 for open. A small sample will do, since the load still counts
// towards autovacuum's own ANALYZE.
void leave_statistics(const table::History &history) {
    constexpr int64 least_pages = 10;
    constexpr int target = 10;
    if (store::page_count(history.relid) < least_pages)
        return;
    pg::with_fixed_settings([&] {
        pg::set_for_now("default_statistics_target",
                        psprintf("%d", std::min(target, default_statistics_target)));
        pg::run(psprintf("ANALYZE %s", history.sql));
    });
}

} // namespace

TransactionId write(const Plan &plan, store::Edits &edits, pg::Progress &progress) {
    TransactionId own_id = InvalidTransactionId;
    pg::rewording([&] { own_id = store::apply(edits, progress); },
                  [&](ErrorData &error) {
                      // The run saw no open version of the key, so someone else has just added one.
                      if (is_about_open_index(plan, error))
                          pg::restate(error, ERRCODE_T_R_SERIALIZATION_FAILURE,
                                      store::edited_message(plan.history()), "Retry the transaction.");
                  });
    return own_id;
}

TransactionId load(const Plan &plan, SourceRows &source, store::Edits &edits, Outcome &outcome,
                   pg::Progress &progress) {
    progress.begin("loading");
    Candidates candidates(plan, source);
    Decider decider(plan, candidates.source_fields, edits, outcome);
    const TransactionId own_id = store::load(edits, [&] {
        source.scan([&](exec::Row &row) {
            progress.count_row();
            outcome.impact.source_rows++;
            decider.begin(std::nullopt, false, {});
            decider.apply(candidates.stage(source, row));
            decider.end();
        });
    });
    source.rows().end();
    candidates.end();
    return own_id;
}

void index_new_table(const Plan &plan, pg::Progress &progress) {
    progress.begin("indexing");
    pg::rewording(
        [&] {
            table::ensure_open_indexes(plan.history(), plan.key());
            table::ensure_lookup_index(plan.history(), plan.key());
        },
        [](ErrorData &error) {
            if (error.sqlerrcode == ERRCODE_UNIQUE_VIOLATION)
                pg::restate(error, error.sqlerrcode, "the source has a duplicate key",
                            duplicate_key_hint(OnDuplicate::error));
        });
    leave_statistics(plan.history());
}

} // namespace scd2::snapshot
