// scd2_lookup() and scd2_history(): one key's row at a moment, and its whole life.
#include "lookup/key_argument.h"
#include "lookup/key_sql.h"
#include "lookup/ordered.h"
#include "lookup/period.h"
#include "lookup/stale.h"
#include "lookup/stream.h"
#include "lookup/timeline.h"
#include "table/shards.h"

extern "C" {
#include "utils/datum.h"
}

namespace scd2::lookup {
namespace {

using Parameters = pg::Vec<pg::Parameter>;
using MakeSelect = pg::Callback<pg::Select(const char *matches_key, List *trees)>;

const char *matches_key_sql(const Source &source, const Parameters &parameters) {
    const table::Key &key = source.key();
    const pg::Strings parts = key_sql(source);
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
pg::Select prepare(Source &source, std::optional<pg::Select> &kept, const Parameters &parameters,
                   MakeSelect make) {
    bool usual = std::ranges::none_of(parameters, &pg::Parameter::null);
    if (usual && kept)
        return *kept;

    MemoryContext outer = MemoryContextSwitchTo(usual ? source.context : CurrentMemoryContext);
    List *trees = key_trees(source);
    for (int i = 0; i < parameters.size(); i++)
        trees = lappend(trees, pg::parameter(i, parameters[i].type));
    MemoryContextSwitchTo(outer);

    pg::Select select = make(matches_key_sql(source, parameters), trees);
    if (usual) {
        select.keep(source.context);
        kept = select;
    }
    return select;
}

// Reading the index backwards from the moment finds the version at once, however many the key has.
pg::Select select_version(const Source &source, const char *matches_key, List *trees) {
    return {pg::fill(R"(
        SELECT {row} FROM {table} AS t WHERE {matches_key} AND {valid}
        ORDER BY {start} DESC LIMIT 1)",
                     {{"row", source.history.distribution ? source.row_sql() : "pg_catalog.to_jsonb(t.*)"},
                      {"table", source.history.sql},
                      {"matches_key", matches_key},
                      {"valid", is_valid_at_sql(source, psprintf("$%d", list_length(trees)))},
                      {"start", source.history.meta_sql(table::Meta::valid_from, "t")}}),
            trees};
}

// Writes {"column": {"old": ..., "new": ...}}.
class ChangeWriter {
public:
    ChangeWriter(const Source &source, const VersionReader &reader)
        : reader_(reader), column_{{"row", get_rel_type_id(source.history.relid)}},
          row_(pg::make_virtual_slot(pg::descriptor_of(column_))), to_json_(column_, 0) {}

    Datum operator()(const Change &change) const {
        JsonbValue before = json_of(change.before);
        JsonbValue after = json_of(change.after);
        JsonObject changes;
        reader_.compare(change, [&](int column) {
            const char *name = reader_.columns()[column].name;
            changes.open(name);
            changes.add("old", member(before, name));
            changes.add("new", member(after, name));
            changes.close();
        });
        return changes.finish();
    }

private:
    JsonbValue json_of(const Version *version) const {
        pg::set(row_, 0, version ? pg::present(version->row) : pg::null_value);
        return to_json_(row_);
    }

    static JsonbValue member(const JsonbValue &row, const char *name) {
        JsonbValue value{jbvNull, {}};
        if (row.type != jbvNull)
            getKeyJsonValueFromContainer(row.val.binary.data, name, strlen(name), &value);
        return value;
    }

    const VersionReader &reader_;
    pg::Columns column_;
    TupleTableSlot *row_;
    ToJson to_json_;
};

void add_life(Source &source, const Parameters &key, Output &output) {
    pg::Select versions =
        prepare(source, source.versions_by_key, key, [&](const char *matches_key, List *trees) {
            return pg::Select(versions_sql(source, matches_key), trees);
        });
    VersionReader reader(source);
    Timeline timeline(reader);
    ChangeWriter changes(source, reader);
    auto instant = [&](std::optional<Timestamp> time) {
        return time ? pg::nullable(source.scale().to_instant(*time)) : pg::null_value;
    };
    auto report = [&](const Event &event) {
        output.add(instant(event.time), instant(event.until), pg::present(reader.kind(event.change)),
                   pg::present(changes(event.change)));
    };
    with_snapshot(source, [&] {
        table::portably(source.history, [&] {
            versions.stream([&](TupleTableSlot *row) { timeline.add(version_in(row), report); }, key);
        });
    });
    timeline.finish(report);
}

Datum row_to_jsonb(const Source &source, Datum row) {
    pg::Columns column{{"row", get_rel_type_id(source.history.relid)}};
    TupleTableSlot *slot = pg::make_virtual_slot(pg::descriptor_of(column));
    pg::set(slot, 0, pg::present(row));
    JsonbValue json = ToJson(column, 0)(slot);
    return JsonbPGetDatum(JsonbValueToJsonb(&json));
}

std::optional<Parameters> key_argument(const Source &source, FunctionCallInfo fcinfo) {
    return read_key(source, PG_GETARG_DATUM(1), get_fn_expr_argtype(fcinfo->flinfo, 1));
}

} // namespace

SQL_FUNCTION(scd2_lookup) {
    Source &source = Source::of_table(PG_GETARG_OID(0));
    MemoryContext caller = CurrentMemoryContext;
    Datum found = 0;
    pg::with_spi([&] {
        std::optional<Parameters> wanted = key_argument(source, fcinfo);
        if (!wanted)
            return;
        Parameters &parameters = *wanted;
        pg::TimeScale scale = source.scale();
        // The clock, not now(): that would miss a run made earlier in this transaction.
        Timestamp at = PG_NARGS() > 2 ? scale.parse(pg::string_of(PG_GETARG_DATUM(2)), "at")
                                      : scale.from_instant(GetCurrentTimestamp());
        parameters.push({scale.type, TimestampGetDatum(at)});

        pg::Select select =
            prepare(source, source.version_by_key, parameters,
                    [&](const char *key, List *trees) { return select_version(source, key, trees); });
        with_snapshot(source, [&] {
            table::portably(source.history, [&] {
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
    // A worker would have written the times in its own zone.
    if (found && source.history.distribution)
        found = row_to_jsonb(source, found);
    fcinfo->isnull = !found;
    return found;
}

SQL_FUNCTION(scd2_history) {
    return stream_rows(fcinfo, [&](Output &output) {
        Source &source = Source::of_table(PG_GETARG_OID(0));
        pg::with_spi([&] {
            if (std::optional<Parameters> key = key_argument(source, fcinfo))
                add_life(source, *key, output);
        });
        return pg::make<Producer>();
    });
}

} // namespace scd2::lookup
