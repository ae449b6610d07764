// The key of a history table: its parts, what they may be made of, and how they are compared in SQL.
#pragma once

#include "pg/evaluate.h"
#include "pg/parse.h"
#include "table/layout.h"

namespace scd2::table {

// One index column is left for dbt_valid_from.
constexpr int max_key_parts = INDEX_MAX_KEYS - 1;
// What a B-tree entry can hold besides dbt_valid_from and any padding.
constexpr size_t max_key_bytes = size_t{2400} * BLCKSZ / 8192;

// Runs `body` so that values of these types convert to text alike in every session.
class FixedText {
public:
    void include(Oid type);
    bool needs_nothing() const { return need_ == Need::nothing; }
    void operator()(pg::Callback<void()> body) const;

private:
    enum class Need { nothing, fixed_output, fixed_settings };
    Need need_ = Need::nothing;
};

struct KeyPart {
    pg::Expression expression; // over Key::columns
    pg::Column value;          // its name is the part as messages show it
    int16 length;              // of its type
    Expr *indexed;             // the same value, as indexes and queries compute it
};

struct Key {
    pg::Columns columns;
    pg::Vec<KeyPart> parts;
    FixedText fixed_text;  // for evaluating the parts
    bool indexable = true; // false if the parts' values depend on settings, or an index could not know

    // Reads a call's `key` argument.
    static Key parse(const char *list, const pg::Columns &columns, const char *alias);
    static Key of(const Layout &layout, const pg::Columns &columns);
    // The layout's key if it has one, which a given `list` must then match; otherwise the list's.
    // `stored_columns` are the same columns, if the layout has other names for them.
    static Key resolve(const Layout &layout, const char *list, const pg::Columns &columns, const char *alias,
                       const char *table, const pg::Columns &stored_columns = {});

    int size() const { return parts.size(); }
    pg::Columns values() const;
    // The same for a sort in which only equality matters: text is ordered by its bytes where it can be.
    pg::Columns sortable() const;
    pg::Vec<int> columns_used() const;
    // `first`, followed by those of these columns that are not among them.
    pg::Columns inputs(const pg::Columns &first = {}) const;
    // The positions of the columns that are parts by themselves.
    pg::Vec<int> plain_columns() const;
    bool same_as(const Key &other) const;

    // Whether only another spelling makes it indexable. Tables from version 0.1.0 have no indexes on such a
    // key.
    bool is_respelled() const;
    // The key with the caller's spelling in trees() and sql().
    Key as_written() const;

    // The parts with Vars that are attributes of this relation, which has the columns that they use.
    pg::Vec<Node *> trees(Oid relid) const;
    // SQL for each part over that relation, whose columns are qualified if there is an alias. It is made for
    // the current settings. Unless the key is indexable, make and run it under pg::with_fixed_settings().
    pg::Strings sql(Oid relid, const char *alias = nullptr) const;
    // Runs `body`, which makes or rebuilds an index or constraint on the key. SQL has no way to qualify the
    // operator in NULLIF and its like, so an expression gets fixed settings; plain columns leave the table's
    // event triggers their search_path.
    void for_definition(pg::Callback<void()> body) const;
    // "left = right" for one part, by its type's equality under any search_path. NULL matches nothing.
    const char *equal_sql(int part, const char *left, const char *right) const;

    // These take the parts' values. Raises 54000 if they are too long to be indexed.
    void check_size(pg::Values key) const;
    // "(id, shop)=(1, north)"
    const char *describe(pg::Values key) const;
};

} // namespace scd2::table
