// A history table's three views, and keeping them in step with it. All of this needs SPI.
//
// A schema of views has an anchor for each history schema that it shows: a small view,
// scd2_views_of_<schema>, that depends on that schema. By it a run finds where a new table's views belong,
// and who is to own them.
#pragma once

#include "table/history.h"
#include "table/views/view.h"

namespace scd2::table {

// Creates the anchor if it is missing, and returns its owner. Raises 42501 unless the caller has that role's
// rights.
Oid anchor_views(Oid history_schema, Oid view_schema);

// Takes a view's qualified name, and the reason if it could not be made.
using ViewOutcome = pg::Callback<void(const char *view, const char *obstacle)>;

// Makes the table's views in that schema, or brings them up to date.
void make_views(const History &history, Oid view_schema, Oid owner, ViewOutcome outcome);
void warn_of_skipped_view(const char *view, const char *obstacle);

// The table's views in every schema that has an anchor.
pg::Vec<View> views_of(Oid relid);

// For a run, and for whatever changes a layout. It gives a table that is new to scd2 its views, and brings
// the views of any other up to date. It warns of what it cannot do, and skips a view that someone is reading.
void keep_views(const History &history, bool is_new);

// If the table has views, locks it and them exclusively. Call this before any other such lock on the table: a
// reader locks the view first, so the other order could deadlock.
void lock_views(Oid relid);

// These go around ALTER TABLE. The first is needed if a column is to be dropped or change its type.
void suspend_views(Oid relid);
void resume_views(Oid relid);

} // namespace scd2::table
