#include "citus/statements.h"

#include "citus/catalog.h"
#include "citus/row_text.h"
#include "pg/transaction.h"
#include "table/extension.h"

extern "C" {
#include "catalog/pg_operator.h"
#include "nodes/makefuncs.h"
#include "utils/array.h"
#include "utils/syscache.h"
#include "utils/typcache.h"
}

namespace scd2::citus {
namespace {

constexpr size_t batch_bytes = size_t{16} * 1024 * 1024;

// The statement gets a batch as $1.
void each_batch(exec::Spool &rows, const char *name, const char *statement,
                pg::Callback<void(const char *sql, Datum batch)> run) {
    TupleDesc columns = rows.blank()->tts_tupleDescriptor;
    const char *sql =
        pg::fill("WITH {name} AS MATERIALIZED (SELECT * FROM {rows}($1) AS ({columns})) {statement}",
                 {{"name", name},
                  {"rows", function_sql("scd2_text_rows")},
                  {"columns", pg::join(pg::columns_of(columns).map(
                                  [](const pg::Column &column) { return column.definition_sql(); }))},
                  {"statement", statement}});
    RowText codec(columns);
    pg::Scratch batch_scratch;
    pg::Scratch row_scratch;
    rows.rewind();
    for (TupleTableSlot *row = rows.next(); row;)
        batch_scratch.use([&] {
            ArrayBuildState *batch = initArrayResult(TEXTOID, CurrentMemoryContext, false);
            for (size_t bytes = 0; row && bytes < batch_bytes; row = rows.next())
                row_scratch.use([&] {
                    CHECK_FOR_INTERRUPTS();
                    Datum text = codec.write(row);
                    bytes += VARSIZE(DatumGetPointer(text));
                    accumArrayResult(batch, text, false, TEXTOID, batch->mcontext);
                });
            Datum array = makeArrayResult(batch, CurrentMemoryContext);
            pg::with_spi([&] { with_fixed_settings([&] { run(sql, array); }); });
        });
}

// The errors with which Citus turns down a plan.
bool is_refusal(int sqlstate) {
    return sqlstate == ERRCODE_FEATURE_NOT_SUPPORTED ||
           sqlstate == ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE || sqlstate == ERRCODE_INTERNAL_ERROR;
}

// Null if Citus cannot plan the query.
const PlannedStmt *try_to_plan(const pg::Select &query) {
    MemoryContext context = CurrentMemoryContext;
    const PlannedStmt *volatile plan = nullptr;
    PG_TRY();
    {
        pg::in_subtransaction([&] { with_portable_constants([&] { plan = query.plan(); }); });
    }
    PG_CATCH();
    {
        MemoryContextSwitchTo(context);
        if (!is_refusal(geterrcode()))
            PG_RE_THROW();
        FlushErrorState();
    }
    PG_END_TRY();
    return plan;
}

} // namespace

const char *function_sql(const char *name) {
    return quote_qualified_identifier(table::internal_schema, name);
}

const char *joinable_equal_sql(Oid type, const char *left, const char *right) {
    HeapTuple row = SearchSysCache1(
        OPEROID, ObjectIdGetDatum(lookup_type_cache(getBaseType(type), TYPECACHE_EQ_OPR)->eq_opr));
    const FormData_pg_operator &equality = *reinterpret_cast<Form_pg_operator>(GETSTRUCT(row));
    const char *sql =
        psprintf("%s OPERATOR(%s.%s) %s", left, quote_identifier(get_namespace_name(equality.oprnamespace)),
                 NameStr(equality.oprname), right);
    ReleaseSysCache(row);
    return sql;
}

bool can_plan(const pg::Select &query) {
    return try_to_plan(query);
}

// Citus's plan is read as text, which needs no headers. Misreading it could only make a run slower.
bool runs_shard_by_shard(const pg::Select &query) {
    const PlannedStmt *statement = try_to_plan(query);
    if (!statement)
        return false;
    const char *plan = nodeToString(statement->planTree);
    // What it cannot push down, it repartitions, or gathers in intermediate results for one task to finish.
    return !strstr(plan, ":dependentJobList (") &&
           (strstr(plan, ":subqueryPushdown true") || !strstr(plan, "intermediate_result"));
}

int64 run_over(exec::Spool &rows, const char *name, const char *statement) {
    int64 written = 0;
    each_batch(rows, name, statement, [&](const char *sql, Datum batch) {
        written += pg::run(sql, {{TEXTARRAYOID, batch}}).count;
    });
    return written;
}

void stream_over(exec::Spool &rows, const char *name, const char *query, pg::RowHandler handler) {
    each_batch(rows, name, query, [&](const char *sql, Datum batch) {
        pg::Select(sql, list_make1(makeConst(TEXTARRAYOID, -1, InvalidOid, -1, batch, false, false)))
            .stream(handler);
    });
}

} // namespace scd2::citus
