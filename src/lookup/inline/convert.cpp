// scd2_zoned() and scd2_zoneless(): a time of any type, as a time column's type. The planner removes them
// wherever it can, which leaves the comparison that one would write by hand.
#include "pg/text.h"
#include "pg/time.h"
#include "table/extension.h"

extern "C" {
#include "nodes/nodeFuncs.h"
#include "nodes/supportnodes.h"
#include "optimizer/optimizer.h"
#include "utils/datum.h"
#include "utils/syscache.h"
}

namespace scd2::lookup {
namespace {

bool is_time(Oid type) {
    return type == TIMESTAMPTZOID || type == TIMESTAMPOID || type == DATEOID;
}

// One call site. It remembers its last argument, since a scan asks for the same one at every row.
class Conversion {
public:
    explicit Conversion(FmgrInfo *function)
        : context_(function->fn_mcxt), from_(get_fn_expr_argtype(function, 0)),
          to_(get_fn_expr_rettype(function)) {
        Oid spelled = GetSysCacheOid2(TYPENAMENSP, Anum_pg_type_oid, CStringGetDatum("scd2_time"),
                                      ObjectIdGetDatum(table::Extension::current().schema));
        if (!is_time(from_) && from_ != spelled)
            ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH), errmsg("the value to convert must be a time"));
    }

    Timestamp operator()(Datum time, NullableDatum zone_name) {
        pg_tz *zone = zone_name.isnull ? session_timezone : find_zone(zone_name.value);
        bool spelled = !is_time(from_);
        if (zone != last_zone_ || (spelled ? !matches(last_time_, time) : last_time_ != time)) {
            pg::TimeScale scale{to_, zone};
            last_result_ =
                spelled ? scale.parse(pg::string_of(time), "time") : scale.from(time, from_, "time");
            last_zone_ = zone;
            if (spelled)
                remember(last_time_, time);
            else
                last_time_ = time;
        }
        return last_result_;
    }

private:
    static bool matches(Datum remembered, Datum text) {
        return remembered && datum_image_eq(remembered, text, false, -1);
    }

    void remember(Datum &remembered, Datum text) const {
        if (remembered)
            pfree(DatumGetPointer(std::exchange(remembered, 0)));
        MemoryContext outer = MemoryContextSwitchTo(context_);
        remembered = PointerGetDatum(PG_DETOAST_DATUM_COPY(text));
        MemoryContextSwitchTo(outer);
    }

    pg_tz *find_zone(Datum name) {
        if (!matches(zone_name_, name)) {
            pg_tz *found = pg_tzset(pg::string_of(name));
            if (!found)
                ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                        errmsg("time zone \"%s\" is not recognized", pg::string_of(name)));
            zone_ = found;
            remember(zone_name_, name);
        }
        return zone_;
    }

    MemoryContext context_;
    Oid from_;
    Oid to_;
    Datum zone_name_ = 0;
    pg_tz *zone_ = nullptr;
    Datum last_time_ = 0;
    pg_tz *last_zone_ = nullptr;
    Timestamp last_result_ = 0;
};

// The time before it was cast to scd2_time, which spares printing it and reading it back.
Node *without_cast(Node *time) {
    if (!IsA(time, FuncExpr) || is_time(exprType(time)))
        return time;
    auto *call = castNode(FuncExpr, time);
    return pg::same(get_func_name(call->funcid), "scd2_to_time") &&
                   call->funcformat != COERCE_EXPLICIT_CALL &&
                   is_time(exprType(static_cast<Node *>(linitial(call->args))))
               ? static_cast<Node *>(linitial(call->args))
               : time;
}

// Words such as 'now' and 'yesterday' mean something else at the plan's next execution.
bool is_fixed(Node *time) {
    if (!IsA(time, Const))
        return false;
    auto *constant = castNode(Const, time);
    return constant->constisnull || constant->constlen != -1 ||
           pg::looks_like_iso_time(pg::string_of(constant->constvalue));
}

Node *simplified(FuncExpr *call) {
    auto *given = static_cast<Node *>(linitial(call->args));
    auto *zone = static_cast<Node *>(lsecond(call->args));
    Node *time = without_cast(given);
    if (exprType(time) == call->funcresulttype)
        return time;
    if (is_fixed(time) && IsA(zone, Const) && !castNode(Const, zone)->constisnull)
        return reinterpret_cast<Node *>(evaluate_expr(&call->xpr, call->funcresulttype, -1, InvalidOid));
    if (time == given)
        return nullptr;
    auto *direct = pg::make<FuncExpr>(*call);
    direct->args = list_make2(time, zone);
    return reinterpret_cast<Node *>(direct);
}

} // namespace

SQL_FUNCTION(scd2_convert_time) {
    if (PG_ARGISNULL(0))
        PG_RETURN_NULL();
    FmgrInfo *function = fcinfo->flinfo;
    if (!function->fn_extra)
        function->fn_extra = new (pg::allocate<Conversion>(1, function->fn_mcxt)) Conversion(function);
    PG_RETURN_TIMESTAMP(
        (*static_cast<Conversion *>(function->fn_extra))(PG_GETARG_DATUM(0), fcinfo->args[1]));
}

SQL_FUNCTION(scd2_convert_time_support) {
    auto *request = reinterpret_cast<Node *>(PG_GETARG_POINTER(0));
    PG_RETURN_POINTER(IsA(request, SupportRequestSimplify)
                          ? simplified(castNode(SupportRequestSimplify, request)->fcall)
                          : nullptr);
}

} // namespace scd2::lookup
