// Fitting a history table to its source's columns. Nothing is ever rounded, cut or dropped.
#pragma once

#include "table/history.h"

namespace scd2::table {

// The table's width, less the meta columns.
constexpr int max_source_columns = MaxHeapAttributeNumber - all_meta.size();

// The column with nothing that could reject a later value: no domain, and no limit on a built-in type.
pg::Column storable(const pg::Column &source);

struct Storage {
    bool tombstones;
    bool keep_enums; // in new columns, rather than text
};

constexpr const char *blockers_hint =
    "Drop the views, policies or triggers among them, run again, and create them "
    "again. Drop no table or partition: those hold history.";

// How one source column is stored.
struct Fit {
    pg::Column source;
    pg::Column stored;
    bool added = false;
    bool retyped = false;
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
Evolution plan_evolution(History &history, const pg::Columns &source, Storage storage);

// Alters the table. Describe it again afterwards.
void evolve(const History &history, const Key &key, const Evolution &evolution);

} // namespace scd2::table
