// What a cluster must do otherwise than one server. These defaults are the one server's; src/citus overrides
// them.
#pragma once

#include "exec/spool.h"
#include "pg/spi.h"
#include "table/history.h"

namespace scd2::table {

class Cluster {
public:
    using Body = pg::Callback<void()>;

    // Nothing for an ordinary table. The relation must be locked.
    virtual std::optional<Distribution> distribution_of(Oid) const { return std::nullopt; }
    // Whether a table can get another OID without having been through a dump.
    virtual bool replaces_tables() const { return false; }
    virtual void check_ready_to_write(Oid) const {}
    // Raises 0A000 unless all versions of a key lie in one shard.
    virtual void check_key(const History &, const Key &) const {}
    // Puts a new, empty table beside the rows of the query that will fill it, if there is one.
    virtual void place_new_table(Oid, const Key &, const char * /*query*/) const {}

    // What `body` creates or alters exists only on this server.
    virtual void locally(Body body) const { body(); }
    // For statements on the table: every node reads their constants alike. Raises 40001 if a shard has moved.
    virtual void portably(const History &, Body body) const { body(); }
    // The same, with pg::with_fixed_settings() on every node.
    virtual void with_fixed_settings(const History &, Body body) const { pg::with_fixed_settings(body); }
    // For a run, whose source reads the first relations and whose delete_scope the second: every node
    // computes what this session would.
    virtual void with_callers_settings(const History &, const List *, const List *, Body body) const {
        body();
    }

    // Marks a query that holds the caller's SQL. Its plan must not be kept.
    virtual const char *callers_sql(const char *query) const { return query; }
    // A condition that is true, and has each node send its query's result in formats that cannot be misread.
    virtual const char *portable_result_sql() const { return "true"; }
    // What tells apart the partitions or shards in which rows of the table lie.
    virtual const char *partition_sql(const History &) const { return "t.tableoid"; }
    virtual bool can_plan(const History &, const pg::Select &) const { return true; }
    // Whether a lookup that is being inlined now will still reach the shards.
    virtual bool sees_inlined_lookup() const { return true; }

    // Runs a query on the table that reads `rows` as the table `name`.
    virtual void stream_over(const History &, exec::Spool &rows, const char *name, const char *query,
                             pg::RowHandler handler) const {
        rows.expose(name);
        pg::Select(query).stream(handler);
    }
};

// Returns the database's cluster, or null if it has none. Set when the library is loaded.
inline const Cluster *(*find_cluster)() = nullptr;

inline const Cluster &cluster() {
    static const Cluster one_server;
    const Cluster *found = find_cluster();
    return found ? *found : one_server;
}

} // namespace scd2::table
