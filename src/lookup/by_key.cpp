// scd2_lookup(), scd2_as_of() with a key, and scd2_history().
#include "lookup/by_key.h"

#include "lookup/diff/change_finder.h"
#include "lookup/diff/ordered.h"
#include "lookup/key_argument.h"
#include "lookup/key_sql.h"
#include "lookup/stale.h"
#include "lookup/stream.h"
#include "lookup/validity.h"
#include "table/cluster.h"

extern "C" {
#include "utils/datum.h"
}

namespace scd2::lookup {
namespace {

using Parameters = pg::Vec<pg::Parameter>;
using MakeSelect = pg::Callback<pg::Select(const char *matches_key, List *trees)>;

const char *matches_key_sql(const Table &target, const Parameters &parameters) {
    const table::Key &key = target.key();
    const pg::Strings parts = key_sql(target);
    pg::Strings conditions;
    for (int i = 0; i < key.size(); i++) {
        const char *part = parts[i];
        // IS NULL would look inside a part that is a row.
        conditions.push(parameters[i].null ? psprintf("%s IS NOT DISTINCT FROM NULL", part)
                                           : key.equal_sql(i, part, psprintf("$%d", key.size() + i + 1)));
    }
    return pg::join(conditions, " AND ");
}

// In the query, the parameters follow the key's parts. Its plan is kept, unless a part is NULL: that needs
// another condition to reach the index.
pg::Select prepare(Table &target, std::optional<pg::Select> &kept, const Parameters &parameters,
                   MakeSelect make) {
    bool usual = std::ranges::none_of(parameters, &pg::Parameter::null);
    if (usual && kept)
        return *kept;

    MemoryContext outer = MemoryContextSwitchTo(usual ? target.context : CurrentMemoryContext);
    List *trees = key_trees(target);
    for (int i = 0; i < parameters.size(); i++)
        trees = lappend(trees, pg::parameter(i, parameters[i].type));
    MemoryContextSwitchTo(outer);

    pg::Select select = make(matches_key_sql(target, parameters), trees);
    if (usual) {
        select.keep(target.context);
        kept = select;
    }
    return select;
}

// Writes {"column": {"old": ..., "new": ...}}.
class ChangeWriter {
public:
    ChangeWriter(const Table &target, const VersionPool &pool)
        : pool_(pool), column_{{"row", get_rel_type_id(target.history.relid)}},
          row_(pg::make_virtual_slot(pg::descriptor_of(column_))), to_json_(column_, 0) {}

    Datum operator()(const Change &change) const {
        JsonbValue before = json_of(change.before);
        JsonbValue after = json_of(change.after);
        pg::JsonObject changes;
        pool_.compare(change, [&](int column) {
            const char *name = pool_.columns()[column].name;
            changes.open(name);
            changes.add("old", member(before, name));
            changes.add("new", member(after, name));
            changes.close();
        });
        return changes.finish();
    }

private:
    JsonbValue json_of(const HeldVersion *version) const {
        pg::set(row_, 0, version ? pg::present(version->row) : pg::null_value);
        return to_json_(row_);
    }

    static JsonbValue member(const JsonbValue &row, const char *name) {
        JsonbValue value{jbvNull, {}};
        if (row.type != jbvNull)
            getKeyJsonValueFromContainer(row.val.binary.data, name, strlen(name), &value);
        return value;
    }

    const VersionPool &pool_;
    pg::Columns column_;
    TupleTableSlot *row_;
    pg::ToJson to_json_;
};

void add_life(Table &target, const Parameters &key, ResultStream &output) {
    pg::Select versions =
        prepare(target, target.versions_by_key, key, [&](const char *matches_key, List *trees) {
            return pg::Select(versions_sql(target, matches_key), trees);
        });
    VersionPool pool(target);
    ChangeFinder timeline(pool);
    ChangeWriter changes(target, pool);
    auto instant = [&](std::optional<Timestamp> time) {
        return time ? pg::nullable(target.scale().to_instant(*time)) : pg::null_value;
    };
    auto report = [&](const DatedChange &event) {
        output.add(instant(event.time), instant(event.until), pg::present(pool.kind(event.change)),
                   pg::present(changes(event.change)));
    };
    with_snapshot(target, [&] {
        table::cluster().portably(target.history, [&] {
            versions.stream([&](TupleTableSlot *row) { timeline.add(version_in(row), report); }, key);
        });
    });
    timeline.finish(report);
}

Datum row_to_jsonb(const Table &target, Datum row) {
    pg::Columns column{{"row", get_rel_type_id(target.history.relid)}};
    TupleTableSlot *slot = pg::make_virtual_slot(pg::descriptor_of(column));
    pg::set(slot, 0, pg::present(row));
    JsonbValue json = pg::ToJson(column, 0)(slot);
    return JsonbPGetDatum(JsonbValueToJsonb(&json));
}

std::optional<Parameters> key_argument(const Table &target, FunctionCallInfo fcinfo, int position = 1) {
    return read_key(target, PG_GETARG_DATUM(position), get_fn_expr_argtype(fcinfo->flinfo, position));
}

enum class Form { row, json };

// Returns 0 if the key had no version then.
Datum find_version(Table &target, FunctionCallInfo call, int key_position, std::optional<Datum> time,
                   Form form) {
    MemoryContext caller = CurrentMemoryContext;
    Datum found = 0;
    pg::with_spi([&] {
        std::optional<Parameters> wanted = key_argument(target, call, key_position);
        if (!wanted)
            return;
        Parameters &parameters = *wanted;
        const pg::TimeScale scale = target.scale();
        // The clock, not now(): that would miss a run made earlier in this transaction.
        const Timestamp at =
            time ? scale.parse(pg::string_of(*time), "at") : scale.from_instant(GetCurrentTimestamp());
        parameters.push({scale.type, TimestampGetDatum(at)});

        const pg::Select select = prepare(
            target, target.version_by_key[static_cast<int>(form)], parameters,
            [&](const char *matches_key, List *trees) {
                // A subquery's row is a record, which takes the table's type column by column.
                const char *row = target.history.distribution
                                      ? target.row_sql()
                                      : psprintf("ROW(t.*)::%s", pg::type_sql(target.row_type->tdtypeid));
                return pg::Select(version_at_sql(target,
                                                 form == Form::json ? "pg_catalog.to_jsonb(t.*)" : row,
                                                 matches_key, psprintf("$%d", list_length(trees))),
                                  trees);
            });
        with_snapshot(target, [&] {
            table::cluster().portably(target.history, [&] {
                select.stream(
                    [&](TupleTableSlot *row) {
                        slot_getallattrs(row);
                        MemoryContext outer = MemoryContextSwitchTo(caller);
                        found = datumCopy(pg::get(row, 0).value, false, -1);
                        MemoryContextSwitchTo(outer);
                    },
                    parameters);
            });
        });
    });
    return found;
}

} // namespace

// It reads the index backwards from the moment. The first version that it meets is the answer, unless the key
// was deleted then, or dbt left versions that overlap. The limit allows for the second case, and keeps the
// first from reading the key's whole past.
//
// A limit that the planner cannot see makes it choose the plan that gives a first row soonest. Citus takes
// only constants there.
const char *version_at_sql(const Table &target, const char *outputs, const char *matches_key,
                           const char *time) {
    return pg::fill(
        R"(
        SELECT {outputs} FROM (
            SELECT t.* FROM {table} AS t WHERE {matches_key} AND {start} OPERATOR(pg_catalog.<=) {time}
            ORDER BY {key} DESC, {start} DESC LIMIT {limit}
        ) AS t WHERE {not_ended} AND {live} ORDER BY {start} DESC LIMIT 1)",
        {{"outputs", outputs},
         {"table", target.history.sql},
         {"matches_key", matches_key},
 // The planner does not know that IS NULL leaves a part only one value.
 {"key", pg::join(key_sql(target), " DESC, ")},
         {"start", target.history.meta_sql(table::Meta::valid_from, "t")},
         {"time", comparable_sql(target, time, table::Meta::valid_from)},
         {"limit", target.history.distribution ? "8" : "(SELECT 8)"},
         {"not_ended", ends_after_sql(target, comparable_sql(target, time, table::Meta::valid_to))},
         {"live", is_live_sql(target)}});
}

SQL_FUNCTION(scd2_lookup) {
    Table &target = Table::of_table(PG_GETARG_OID(0));
    const std::optional<Datum> time = PG_NARGS() > 2 ? std::optional(PG_GETARG_DATUM(2)) : std::nullopt;
    // One of Citus's workers would write the times in its own zone.
    const Form form = target.history.distribution ? Form::row : Form::json;
    const Datum found = find_version(target, fcinfo, 1, time, form);
    fcinfo->isnull = !found;
    return found && form == Form::row ? row_to_jsonb(target, found) : found;
}

// scd2_as_of() with a key, for the cases that its inlined query does not cover.
SQL_FUNCTION(scd2_version_rows) {
    FuncCallContext *call = SRF_IS_FIRSTCALL() ? SRF_FIRSTCALL_INIT() : SRF_PERCALL_SETUP();
    if (call->call_cntr == 0 && !PG_ARGISNULL(1) && !PG_ARGISNULL(2)) {
        Table &target = Table::of_row_type(get_fn_expr_argtype(fcinfo->flinfo, 0));
        if (Datum found = find_version(target, fcinfo, 2, PG_GETARG_DATUM(1), Form::row))
            SRF_RETURN_NEXT(call, found);
    }
    SRF_RETURN_DONE(call);
}

SQL_FUNCTION(scd2_history) {
    return stream_rows(fcinfo, [&](ResultStream &output) {
        Table &target = Table::of_table(PG_GETARG_OID(0));
        pg::with_spi([&] {
            if (std::optional<Parameters> key = key_argument(target, fcinfo))
                add_life(target, *key, output);
        });
        return pg::make<Producer>();
    });
}

} // namespace scd2::lookup
