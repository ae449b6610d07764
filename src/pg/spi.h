// Running SQL.
#pragma once

#include "pg/text.h"

namespace scd2::pg {

// Runs `body` connected to SPI. All that it allocates is freed afterwards.
void with_spi(Callback<void()> body);

// A statement's $n. A null string is SQL's NULL.
struct Parameter {
    Oid type;
    Datum value;
    bool null;

    Parameter(Oid type, Datum value, bool null = false) : type(type), value(value), null(null) {}
    Parameter(const char *text) : Parameter(TEXTOID, text ? CStringGetTextDatum(text) : 0, !text) {}
    Parameter(const Strings &strings) : Parameter(TEXTARRAYOID, text_array(strings)) {}
    Parameter(int64 number) : Parameter(INT8OID, Int64GetDatum(number)) {}
    Parameter(Oid oid) : Parameter(OIDOID, ObjectIdGetDatum(oid)) {}
    Parameter(bool flag) : Parameter(BOOLOID, BoolGetDatum(flag)) {}

    static Parameter time(TimestampTz time) { return {TIMESTAMPTZOID, TimestampTzGetDatum(time)}; }
};

using Parameters = std::initializer_list<Parameter>;

// A small result, held in memory. Rows and columns count from 0.
struct Result {
    int64 count; // rows returned or written
    SPITupleTable *table;

    std::optional<Datum> value(int64 row, int column) const;
    // For a bigint or a time.
    std::optional<int64> number(int64 row, int column) const;
    const char *text(int64 row, int column) const;
    Strings texts(int column) const;
};

// Runs one statement, which sees all that the transaction has done so far.
Result run(const char *sql, Parameters parameters = {});
// The same for a fixed statement, whose plan is kept in `plan` for the rest of the session.
Result run_kept(SPIPlanPtr &plan, const char *sql, Parameters parameters);

// Called in a memory context that is reset after each row. It must not call SPI.
using RowHandler = Callback<void(TupleTableSlot *)>;

// Hands the executor's rows to a RowHandler.
struct RowReceiver {
    DestReceiver callbacks;
    const RowHandler *handler = nullptr;
    Scratch scratch;

    RowReceiver();
};

// A query that has been analyzed, so that the relations it names are locked.
class Select {
public:
    explicit Select(const char *sql);
    // Each $n stands for the nth of `trees`: a parameter(), a constant, or an expression over the first table
    // in FROM. Unlike text, a tree means the same whenever the query is analyzed again.
    Select(const char *sql, List *trees);

    // Keeps the plan for as long as `owner`, which must also hold the trees.
    void keep(MemoryContext owner) const;

    TupleDesc columns() const;
    // Planning also locks the partitions that will be read.
    PlannedStmt *plan() const;
    // Runs under the active snapshot, holding no rows in memory.
    void stream(RowHandler handler, std::span<const Parameter> parameters = {}) const;

private:
    SPIPlanPtr prepared_;
};

// Sets a parser up to read each $n as the nth of a List of trees.
void substitute_trees(ParseState *state, void *trees);
// The tree for the parameter at `position`, counted from 0.
Node *parameter(int position, Oid type);

// Makes `rows` readable as the table `name` until with_spi() ends.
void register_rows(const char *name, TupleDesc columns, Tuplestorestate *rows);

} // namespace scd2::pg
