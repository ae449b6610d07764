// The engine's own rules as SQL functions, so that Citus's workers apply them and no copy of them.
#include "pg/arguments.h"
#include "rules/decide.h"
#include "runlog/undo_record.h"
#include "store/version_id.h"

namespace scd2::citus {
namespace {

using namespace rules;

Oid argument_type(FunctionCallInfo call, int position) {
    return getBaseType(get_fn_expr_argtype(call->flinfo, position));
}

void require(bool condition) {
    if (!condition)
        ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                errmsg("invalid arguments for an internal function of scd2"));
}

Oid scale_type(FunctionCallInfo call, int position) {
    Oid type = argument_type(call, position);
    require(type == TIMESTAMPOID || type == TIMESTAMPTZOID);
    return type;
}

// What `make` returns is kept for as long as the query runs.
template <class Make>
auto &kept(FunctionCallInfo call, Make make) {
    using Value = std::invoke_result_t<Make>;
    if (!call->flinfo->fn_extra) {
        MemoryContext outer = MemoryContextSwitchTo(call->flinfo->fn_mcxt);
        call->flinfo->fn_extra = new (pg::allocate<Value>(1)) Value(make());
        MemoryContextSwitchTo(outer);
    }
    return *static_cast<Value *>(call->flinfo->fn_extra);
}

// The arguments are the run time, the last believable time, updated_at and first_valid_from.
Action first_version(FunctionCallInfo call) {
    kept(call, [&] { return scale_type(call, 0); });
    require(!call->args[0].isnull && !call->args[1].isnull);
    Rules rules;
    rules.run_time = DatumGetTimestamp(call->args[0].value);
    rules.believable_until = DatumGetTimestamp(call->args[1].value);
    return KeyHistory(rules, std::nullopt, {})
        .apply({pg::number_in(call->args[2]), pg::number_in(call->args[3])});
}

// The arguments are a version's start and its key's parts. Returns the parts, and sets `tool` to what `make`
// made for their types.
template <class Tool, class Make>
pg::Values read_version(FunctionCallInfo call, Tool *&tool, Make make) {
    auto &[kept_tool, key] = kept(call, [&] {
        scale_type(call, 0);
        require(!get_fn_expr_variadic(call->flinfo) && call->nargs - 1 <= table::max_key_parts);
        pg::Columns parts;
        for (int i = 1; i < call->nargs; i++)
            parts.push({"part", argument_type(call, i), -1, get_typcollation(argument_type(call, i))});
        return std::pair(make(parts), pg::Values::allocate(parts.size()));
    });
    require(!call->args[0].isnull);
    for (int i = 1; i < call->nargs; i++)
        key.set(i - 1, call->args[i]);
    tool = &kept_tool;
    return key;
}

} // namespace

SQL_FUNCTION(scd2_first_valid_from) {
    PG_RETURN_TIMESTAMP(first_version(fcinfo).at);
}

SQL_FUNCTION(scd2_first_updated_at) {
    PG_RETURN_TIMESTAMP(first_version(fcinfo).updated_at);
}

SQL_FUNCTION(scd2_on_scale) {
    struct Conversion {
        Oid from_type;
        pg::TimeScale scale;
        const char *what;
    };
    const Conversion &conversion = kept(fcinfo, [&] {
        pg::Arguments arguments(fcinfo);
        require(pg::TimeScale::converts(argument_type(fcinfo, 0)) && arguments.text(2) && arguments.text(3));
        return Conversion{argument_type(fcinfo, 0),
                          {scale_type(fcinfo, 1), pg::find_zone(arguments.text(2))},
                          arguments.text(3)};
    });
    if (PG_ARGISNULL(0))
        PG_RETURN_NULL();
    PG_RETURN_TIMESTAMP(conversion.scale.from(PG_GETARG_DATUM(0), conversion.from_type, conversion.what));
}

SQL_FUNCTION(scd2_version_id) {
    store::VersionId *id_of = nullptr;
    pg::Values key = read_version(fcinfo, id_of, [&](const pg::Columns &parts) {
        return store::VersionId(parts, scale_type(fcinfo, 0));
    });
    return (*id_of)(key, PG_GETARG_TIMESTAMP(0));
}

SQL_FUNCTION(scd2_undo_mark) {
    runlog::LastingHash *hash_of = nullptr;
    pg::Values key =
        read_version(fcinfo, hash_of, [](const pg::Columns &parts) { return runlog::LastingHash(parts); });
    PG_RETURN_UINT64(runlog::UndoRecord::mark((*hash_of)(key), PG_GETARG_TIMESTAMP(0)));
}

} // namespace scd2::citus
