// The history table, locked, and created, taken over or altered so that the source fits it.
#pragma once

#include "runlog/log.h"
#include "snapshot/guard.h"
#include "snapshot/renames.h"
#include "snapshot/source.h"
#include "table/evolve.h"
#include "table/indexes.h"

namespace scd2::snapshot {

// A dry run only plans: its `history` is the table as it is, and `evolution` says what it would become.
struct Target {
    table::History history;
    table::Evolution evolution;
    table::Key key; // over evolution.stored()
    runlog::Memory memory;
    pg::Vec<Rename> pending_renames; // in a dry run; `history` and `evolution` have the new names
    pg::Vec<table::OpenIndex> open_indexes;
    bool created = false; // the table is new, empty, and still without indexes
    pg::Strings schema_changes;
    bool columns_changed = false;
    int64 key_types = 0;
    bool key_may_drift = false; // the source may now spell its keys otherwise than the table

    bool exists() const { return OidIsValid(history.relid); }
    // What the table calls a column for now.
    const char *stored_name(const char *name) const;
};

// Waits for the table's turn. Returns InvalidOid if there is no such table yet.
Oid lock_target(const Options &options);

Target prepare_target(Oid relid, const Options &options, const Source &source, Guards &guards);

} // namespace scd2::snapshot
