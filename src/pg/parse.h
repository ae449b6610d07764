// Reading users' text with the server's own lexer and parser. `what` names the argument, for messages.
#pragma once

#include "pg/columns.h"

namespace scd2::pg {

// The relation that the text names, or null if it is anything but a name.
RangeVar *parse_relation_name(const char *text, const char *what);

struct Subquery {
    const char *sql; // ready to stand in a FROM clause
    Query *tree;
};

// Checks that the text is one query that changes nothing.
Subquery parse_query(const char *text, const char *what);

// Splits '{a,b}' or 'a, b' into its entries. The columns' names stay whole, whatever they contain.
Strings parse_list(const char *text, const Columns &columns, const char *what);

// One expression over a list of columns.
struct Expression {
    const char *sql; // safe to embed wherever an expression may stand
    Expr *tree;      // a Var's attribute number is the column's position plus one

    Oid type() const;
    // The position of the column if this is one column and no more, or -1.
    int column() const;
    Vec<int> columns_used() const;
};

enum class Subqueries { refused, allowed };

// Text that is exactly a column's name means that column; anything else is SQL, in which the columns may
// be qualified by `alias`.
Expression parse_expression(const char *text, const Columns &columns, const char *alias, const char *what,
                            Subqueries subqueries = Subqueries::refused);
// The same for text that is known to be SQL.
Expression parse_sql(const char *text, const Columns &columns, const char *alias, const char *what,
                     Subqueries subqueries = Subqueries::refused);
Expression column_expression(const Columns &columns, int position);
// Like parse_expression(), for a condition, which may have subqueries.
Expression parse_predicate(const char *text, const Columns &columns, const char *alias, const char *what);

// Checks that the text is one condition over the tables in `from`, a FROM clause's contents.
Expression parse_join_condition(const char *text, const char *from, const char *what, const char *hint);

// Quotes text that is a time. As SQL, 2020-01-01 would be a number and -infinity a negated column.
const char *quote_if_time(const char *text, const Columns &columns);

// The position of `text` among `words`, ignoring letter case and surrounding spaces.
int parse_word(const char *text, std::initializer_list<const char *> words, const char *what);

} // namespace scd2::pg
