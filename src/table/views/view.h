// A view that scd2 made, and how it gets a new definition without losing its grants or the views on top of
// it.
//
// scd2 keeps no list of its views, so a dump has all that there is to know. Each is marked by an alias:
//
//     SELECT * FROM (its query) AS "scd2 current 5f0c11d2 9a3e7b40"
//
// That gives its kind, a hash of its name and a hash of its query. A copy under another name is therefore the
// user's own. The subquery also keeps anyone from writing to history through the view.
#pragma once

#include "pg/text.h"

namespace scd2::table {

// The first three read a history table. A report is an application's view, made again over those.
enum class ViewKind { current, versions, as_of, report };

struct ViewDefinition {
    ViewKind kind;
    const char *sql; // for fixed settings
    // Neither is ever turned off for a view that has it.
    bool security_barrier = false;
    bool security_invoker = false;
};

struct View {
    Oid relid;
    Oid schema;
    Oid owner;
    ViewKind kind;
    uint32 query_hash;
    Query *query;

    // Nothing unless scd2 made it, and its owner may still replace it. It takes no lock.
    static std::optional<View> find(Oid relid);
    // Those that read the relation directly.
    static pg::Vec<View> over(Oid relid);

    bool has(const ViewDefinition &definition) const;
    bool is_suspended() const { return query_hash == 0; }
    // Adds the reports on top of it and then itself, which is the order in which a query locks them.
    void list_with_reports(pg::Vec<Oid> &views) const;
    // Lets go of all that it reads, except for `table` as a whole. Until it is replaced, reading it fails.
    void suspend(Oid table = InvalidOid) const;
    // Reports on top of it follow a column's new type. Raises 2BP01 if anything else is in the way.
    void replace(const ViewDefinition &given) const;
};

// Runs `body` with fixed settings as the role that owns some views, so that their text has no more rights
// than that role. What it creates stays on this server.
void as_view_owner(Oid role, pg::Callback<void()> body);

// For use within that.
void create_view(Oid schema, const char *name, const ViewDefinition &definition);

// The definition, with the security options that this view has too.
ViewDefinition with_options_of(Oid relid, ViewDefinition definition);
bool has_schema_right(Oid role, Oid schema, const char *right);
Oid owner_of(Oid relid);
// A view's or materialized view's query as it is stored, or null. It takes no lock.
Query *stored_query(Oid relid);

} // namespace scd2::table
