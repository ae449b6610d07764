// A history table as it is now: one of ours, or one that so far only dbt has written.
#pragma once

#include "pg/time.h"
#include "table/key.h"

namespace scd2::table {

// Of a table whose rows lie in shards. The relation on this server is an empty shell.
struct Distribution {
    const char *column; // null if there is only one shard, as in a reference table
    bool hashed;
    bool replicated; // each row has copies, which lie at different places in their shards
};

struct History {
    Oid relid = InvalidOid;            // invalid for a table that is yet to be created
    const char *sql = nullptr;         // its quoted, qualified name
    bool adopted = false;              // whether the layout is stored, rather than taken from the call
    Layout layout;                     // if not adopted: no id, no key, and by default the session's zone
    pg::Columns all_columns;           // meta columns included
    pg::TimeScale scale{};             // timestamp, unless dbt_valid_from is a timestamptz
    std::optional<Timestamp> open_end; // valid_to_current, on that scale
    std::optional<Distribution> distribution; // if its rows lie in shards

    // The relation must be locked, and the caller allowed to see it. Raises 42809 if it is no history
    // table, and 55000 if an option other than the key contradicts its layout: Key::resolve() checks that.
    static History describe(Oid relid, const LayoutOptions &options = {});
    // The table that a first run would create, as yet without columns.
    static History planned(const char *sql, const LayoutOptions &options);
    // Settles the scale, and with it the meaning of valid_to_current.
    void set_time_type(Oid type, const LayoutOptions &options);

    // Nothing for the stored end of an open version.
    std::optional<Timestamp> real_end(std::optional<Timestamp> end) const {
        return end == open_end ? std::nullopt : end;
    }

    // The columns that are not meta columns.
    pg::Columns columns() const;
    // Null only for Meta::is_deleted, until tombstones are turned on. Before takeover, the time columns
    // may be dates, or differ in type.
    const pg::Column *column(Meta meta) const;
    // Raises 55006 if the table no longer has all_columns. Its lock does not keep out this backend's
    // functions.
    void check_unaltered() const;
    Key key(const char *given = nullptr) const { return Key::resolve(layout, given, columns(), "t", sql); }

    // These mean the same under any search_path. Without an alias, columns are not qualified.
    const char *meta_sql(Meta meta, const char *alias = nullptr) const;
    const char *is_open_sql(const char *alias = nullptr) const;
    const char *is_tombstone_sql(const char *alias = nullptr) const; // never NULL
};

// Whether the relation, which need not be locked, is a table with a layout, or with dbt's meta columns.
bool is_history_table(Oid relid);

} // namespace scd2::table
