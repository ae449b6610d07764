// What a finder may discard. Whatever it is unsure of, it passes on, so a fast finder cannot give another
// answer than a slow one.
#pragma once

#include "snapshot/plan.h"

namespace scd2::snapshot {

// From a log, an event that is remembered may go. Otherwise:
//
// A source row may go, together with its key's open version, if it is the key's only row, the version is no
// tombstone, the row is no deletion, and they meet these conditions. A row's times are read all the same, to
// refuse a bad one.
struct Discard {
    pg::Vec<int> identical; // the columns in which they must have the same values
    enum {
        any,
        given, // not NULL
        same,  // as the version's
    } updated_at;
    bool absent_versions; // an open version without a row may go. So may any tombstone, or version out of
                          // scope

    explicit Discard(const Plan &plan)
        : updated_at(plan.rules.strategy == Strategy::timestamp ? same
                     : plan.rules.needs_updated_at()            ? given
                                                                : any),
          absent_versions(!plan.rules.deletes_missing_keys()) {
        pg::Vec<int> used = plan.key().columns_used();
        used.append(plan.overwritable);
        for (const pg::Expression &expression : plan.tracked)
            used.append(expression.columns_used());
        for (int column = 0; column < plan.columns.size(); column++)
            if (used.contains(column) || (plan.clock_repeats && updated_at == same))
                identical.push(column);
    }
};

} // namespace scd2::snapshot
