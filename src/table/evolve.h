// Fitting a history table to its source's columns. Nothing is ever rounded, cut or dropped.
#pragma once

#include "table/history.h"

namespace scd2::table {

// The table's width, less the meta columns.
constexpr int max_source_columns = MaxHeapAttributeNumber - all_meta.size();

// The column with nothing that could reject a later value: no domain, and no limit on a built-in type.
pg::Column storable(const pg::Column &source);

// How one source column is stored.
struct Fit {
    pg::Column source;
    pg::Column stored;
    bool added = false;
    // What keeps the stored type narrower than the source's, such as views. Each value must then fit.
    const char *blockers = nullptr;
};

struct Evolution {
    pg::Vec<Fit> fits;       // in the source's order
    pg::Strings alterations; // ALTER TABLE subcommands that bring the table there
    pg::Strings changes;     // the same in words, for the run log
    bool adds_tombstones = false;
    bool fills_by_update = false; // their column: while the row type is in use, it cannot come with a default

    pg::Columns stored() const;
};

// Raises 42804 for a column that cannot be stored. A planned table gets its columns.
Evolution plan_evolution(History &history, const pg::Columns &source, bool tombstones);

// Alters the table. Describe it again afterwards.
void evolve(const History &history, const Key &key, const Evolution &evolution);

// The statement that would give a column another type, for hints.
const char *alter_type_sql(const History &history, const pg::Column &wanted);

} // namespace scd2::table
