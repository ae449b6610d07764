#include "lookup/ordered.h"

#include "lookup/key_sql.h"
#include "lookup/period.h"

namespace scd2::lookup {
namespace {

using table::Meta;

pg::Strings part_names(const Source &source) {
    pg::Strings names;
    for (int i = 0; i < source.key().size(); i++)
        names.push(psprintf("part%d", i));
    return names;
}

const char *unordered_sql(const Source &source, const char *condition) {
    pg::Strings key = key_sql(source);
    for (int i = 0; i < key.size(); i++)
        key[i] = psprintf("%s AS %s", key[i], part_names(source)[i]);
    return pg::fill(R"(
        SELECT {row} AS whole, {key}, {start} AS starts, {end} AS ends
        FROM {table} AS t WHERE ({condition}) AND {live})",
                    {{"row", source.row_sql()},
                     {"key", pg::join(key)},
                     {"start", source.history.meta_sql(Meta::valid_from, "t")},
                     {"end", source.history.meta_sql(Meta::valid_to, "t")},
                     {"table", source.history.sql},
                     {"condition", condition},
                     {"live", is_live_sql(source)}});
}

const char *ordered_sql(const Source &source, const char *rows) {
    return psprintf("SELECT * FROM (%s) AS versions ORDER BY %s, starts, ends DESC", rows,
                    pg::join(part_names(source)));
}

const char *with_spanning_sql(const Source &source, const Window &window) {
    const pg::Strings parts = part_names(source);
    pg::Strings same_key;
    for (int i = 0; i < parts.size(); i++)
        same_key.push(
            source.key().equal_sql(i, pg::column_sql("s", parts[i]), pg::column_sql("c", parts[i])));
    // No join matches NULLs cheaply, so keys that have one are read whether or not they are needed.
    const pg::Strings null_parts =
        key_sql(source).map([](const char *part) -> const char * { return psprintf("%s IS NULL", part); });
    const char *selected_or_null = psprintf("(%s) OR (%s) AND %s", window.selected_sql(source),
                                            pg::join(null_parts, " OR "), window.spanning_sql(source));
    return pg::fill(R"(
        {selected_or_null}
        UNION ALL
        SELECT * FROM ({spanning}) AS s WHERE EXISTS (SELECT FROM ({selected}) AS c WHERE {same_key}))",
                    {{"selected_or_null", unordered_sql(source, selected_or_null)},
                     {"spanning", unordered_sql(source, window.spanning_sql(source))},
                     {"selected", unordered_sql(source, window.selected_sql(source))},
                     {"same_key", pg::join(same_key, " AND ")}});
}

const char *window_sql(const Source &source, const Window &window) {
    if (window.has_since())
        return ordered_sql(source, with_spanning_sql(source, window));
    // Without a fence, the planner overrates walking the key's index for a small share of the versions.
    bool fenced = !window.selects_whole_past() && !source.history.distribution;
    return ordered_sql(source, psprintf("%s %s", unordered_sql(source, window.selected_sql(source)),
                                        fenced ? "OFFSET 0" : ""));
}

class ByQuery : public OrderedVersions {
public:
    explicit ByQuery(pg::Cursor rows) : rows_(rows) {}

    bool advance(Handler handler) override {
        return rows_.advance([&](TupleTableSlot *row) { handler(version_in(row)); });
    }

    void close() override { rows_.close(); }

private:
    pg::Cursor rows_;
};

} // namespace

OrderedVersions *read_in_order(const Source &source, const Window &window) {
    const char *sql = window_sql(source, window);
    if (!source.history.distribution) {
        const Plan *plan = pg::plan_serially(sql, key_trees(source))->planTree;
        // Walking the key's index takes longer than sorting, but gives the first rows at once and needs no
        // disk.
        bool walks_index = window.selects_whole_past() && !IsA(plan, Sort);
        if (OrderedVersions *versions =
                walks_index ? nullptr : sort_from_heap(source, window, plan->total_cost))
            return versions;
    }
    return pg::make<ByQuery>(source.read(sql, key_trees(source)));
}

const char *versions_sql(const Source &source, const char *condition) {
    return ordered_sql(source, unordered_sql(source, condition));
}

HeapTupleData version_in(TupleTableSlot *row) {
    slot_getsomeattrs(row, 1);
    HeapTupleHeader version = DatumGetHeapTupleHeader(pg::get(row, 0).value);
    return pg::tuple_in(version, HeapTupleHeaderGetDatumLength(version));
}

} // namespace scd2::lookup
