#include "pg/spi.h"

extern "C" {
#include "parser/parse_node.h"
#include "utils/plancache.h"
}

namespace scd2::pg {
namespace {

void check(int status) {
    if (status < 0)
        elog(ERROR, "SPI call failed: %s", SPI_result_code_string(status));
}

SPIPlanPtr checked(SPIPlanPtr plan) {
    if (!plan)
        check(SPI_result);
    return plan;
}

// No parameters must be no list: an empty one has a query planned again, and crashes Citus.
ParamListInfo bound(std::span<const Parameter> parameters) {
    if (parameters.empty())
        return nullptr;
    ParamListInfo list = makeParamList(parameters.size());
    ParamExternData *next = list->params;
    for (const Parameter &parameter : parameters)
        *next++ = {parameter.value, parameter.null, PARAM_FLAG_CONST, parameter.type};
    return list;
}

Result result_of(int status) {
    check(status);
    return {static_cast<int64>(SPI_processed), SPI_tuptable};
}

CachedPlanSource *source_of(SPIPlanPtr plan) {
    return static_cast<CachedPlanSource *>(linitial(SPI_plan_get_plan_sources(plan)));
}

} // namespace

void substitute_trees(ParseState *state, void *trees) {
    state->p_ref_hook_state = trees;
    state->p_paramref_hook = [](ParseState *parser, ParamRef *reference) {
        auto *list = static_cast<List *>(parser->p_ref_hook_state);
        bool known = reference->number >= 1 && reference->number <= list_length(list);
        return static_cast<Node *>(known ? copyObjectImpl(list_nth(list, reference->number - 1)) : nullptr);
    };
}

RowReceiver::RowReceiver() {
    auto ignore = [](DestReceiver *) {};
    auto receive = [](TupleTableSlot *row, DestReceiver *self) {
        auto *receiver = reinterpret_cast<RowReceiver *>(self);
        receiver->scratch.use([&] { (*receiver->handler)(row); });
        return true;
    };
    callbacks = {receive, [](DestReceiver *, int, TupleDesc) {}, ignore, ignore, DestNone};
}

void with_spi(Callback<void()> body) {
    check(SPI_connect());
    body();
    check(SPI_finish());
}

std::optional<Datum> Result::value(int64 row, int column) const {
    bool null;
    Datum datum = SPI_getbinval(table->vals[row], table->tupdesc, column + 1, &null);
    return null ? std::nullopt : std::optional(datum);
}

std::optional<int64> Result::number(int64 row, int column) const {
    std::optional<Datum> datum = value(row, column);
    return datum ? std::optional(DatumGetInt64(*datum)) : std::nullopt;
}

const char *Result::text(int64 row, int column) const {
    return SPI_getvalue(table->vals[row], table->tupdesc, column + 1);
}

Strings Result::texts(int column) const {
    Strings strings;
    for (int64 row = 0; row < count; row++)
        strings.push(text(row, column));
    return strings;
}

Result run(const char *sql, Parameters parameters) {
    SPIExecuteOptions options{};
    options.params = bound(parameters);
    return result_of(SPI_execute_extended(sql, &options));
}

Result run_kept(SPIPlanPtr &plan, const char *sql, Parameters parameters) {
    if (!plan) {
        Vec<Oid> types;
        for (const Parameter &parameter : parameters)
            types.push(parameter.type);
        SPIPlanPtr fresh =
            checked(SPI_prepare_cursor(sql, types.size(), types.begin(), CURSOR_OPT_GENERIC_PLAN));
        check(SPI_keepplan(fresh));
        plan = fresh;
    }
    return result_of(SPI_execute_plan_with_paramlist(plan, bound(parameters), false, 0));
}

Select::Select(const char *sql)
    : prepared_(checked(SPI_prepare_cursor(sql, 0, nullptr, CURSOR_OPT_PARALLEL_OK))) {}

Select::Select(const char *sql, List *trees)
    : prepared_(checked(SPI_prepare_params(sql, substitute_trees, trees, CURSOR_OPT_PARALLEL_OK))) {}

void Select::keep(MemoryContext owner) const {
    auto *release = allocate<MemoryContextCallback>(1, owner);
    release->func = [](void *plan) { SPI_freeplan(static_cast<SPIPlanPtr>(plan)); };
    release->arg = prepared_;
    check(SPI_keepplan(prepared_));
    MemoryContextRegisterResetCallback(owner, release);
}

TupleDesc Select::columns() const {
    return source_of(prepared_)->resultDesc;
}

PlannedStmt *Select::plan() const {
    // The plan is not a saved one, so it lives as long as the SPI connection whatever its reference count.
    return linitial_node(PlannedStmt, SPI_plan_get_cached_plan(prepared_)->stmt_list);
}

void Select::stream(RowHandler handler, std::span<const Parameter> parameters) const {
    RowReceiver receiver;
    receiver.handler = &handler;
    SPIExecuteOptions options{};
    options.params = bound(parameters);
    options.read_only = true;
    options.dest = &receiver.callbacks;
    check(SPI_execute_plan_extended(prepared_, &options));
}

Node *parameter(int position, Oid type) {
    Param *tree = makeNode(Param);
    tree->paramkind = PARAM_EXTERN;
    tree->paramid = position + 1;
    tree->paramtype = type;
    tree->paramtypmod = -1;
    tree->paramcollid = get_typcollation(type);
    tree->location = -1;
    return reinterpret_cast<Node *>(tree);
}

void register_rows(const char *name, TupleDesc columns, Tuplestorestate *rows) {
    auto *relation = make<EphemeralNamedRelationData>();
    relation->md = {pstrdup(name), InvalidOid, columns, ENR_NAMED_TUPLESTORE,
                    static_cast<Cardinality>(tuplestore_tuple_count(rows))};
    relation->reldata = rows;
    SPI_unregister_relation(name);
    check(SPI_register_relation(relation));
}

} // namespace scd2::pg
