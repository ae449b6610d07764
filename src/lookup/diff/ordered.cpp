#include "lookup/diff/ordered.h"

#include "lookup/key_sql.h"
#include "lookup/settings.h"
#include "lookup/validity.h"

namespace scd2::lookup {
namespace {

using table::Meta;

pg::Strings part_names(const Table &target) {
    pg::Strings names;
    for (int i = 0; i < target.key().size(); i++)
        names.push(psprintf("part%d", i));
    return names;
}

const char *unordered_sql(const Table &target, const char *condition) {
    pg::Strings key = key_sql(target);
    for (int i = 0; i < key.size(); i++)
        key[i] = psprintf("%s AS %s", key[i], part_names(target)[i]);
    return pg::fill(R"(
        SELECT {row} AS whole, {key}, {start} AS starts, {end} AS ends
        FROM {table} AS t WHERE ({condition}) AND {live})",
                    {{"row", target.row_sql()},
                     {"key", pg::join(key)},
                     {"start", target.history.meta_sql(Meta::valid_from, "t")},
                     {"end", target.history.meta_sql(Meta::valid_to, "t")},
                     {"table", target.history.sql},
                     {"condition", condition},
                     {"live", is_live_sql(target)}});
}

const char *ordered_sql(const Table &target, const char *rows) {
    return psprintf("SELECT * FROM (%s) AS versions ORDER BY %s, starts, ends DESC", rows,
                    pg::join(part_names(target)));
}

const char *with_spanning_sql(const Table &target, const Window &window) {
    const pg::Strings parts = part_names(target);
    pg::Strings same_key;
    for (int i = 0; i < parts.size(); i++)
        same_key.push(
            target.key().equal_sql(i, pg::column_sql("s", parts[i]), pg::column_sql("c", parts[i])));
    // No join matches NULLs cheaply, so keys that have one are read whether or not they are needed.
    const pg::Strings null_parts =
        key_sql(target).map([](const char *part) -> const char * { return psprintf("%s IS NULL", part); });
    const char *selected_or_null = psprintf("(%s) OR (%s) AND %s", window.selected_sql(target),
                                            pg::join(null_parts, " OR "), window.spanning_sql(target));
    return pg::fill(R"(
        {selected_or_null}
        UNION ALL
        SELECT * FROM ({spanning}) AS s WHERE EXISTS (SELECT FROM ({selected}) AS c WHERE {same_key}))",
                    {{"selected_or_null", unordered_sql(target, selected_or_null)},
                     {"spanning", unordered_sql(target, window.spanning_sql(target))},
                     {"selected", unordered_sql(target, window.selected_sql(target))},
                     {"same_key", pg::join(same_key, " AND ")}});
}

const char *window_sql(const Table &target, const Window &window) {
    if (window.has_since())
        return ordered_sql(target, with_spanning_sql(target, window));
    // Without OFFSET 0, the planner would walk the key's whole index to sort a small share of the versions.
    bool fenced = !window.selects_whole_past() && !target.history.distribution;
    return ordered_sql(target, psprintf("%s %s", unordered_sql(target, window.selected_sql(target)),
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

OrderedVersions *read_in_order(const Table &target, const Window &window) {
    const char *sql = window_sql(target, window);
    if (!target.history.distribution && method != plain_query) {
        const Plan *plan = pg::plan_serially(sql, key_trees(target))->planTree;
        // Walking the key's index takes longer than sorting, but gives the first rows at once and needs no
        // disk.
        bool walks_index = method != own_sort && window.selects_whole_past() && !IsA(plan, Sort);
        if (OrderedVersions *versions =
                walks_index ? nullptr : sort_from_heap(target, window, plan->total_cost))
            return versions;
    }
    return pg::make<ByQuery>(target.read(sql, key_trees(target)));
}

const char *versions_sql(const Table &target, const char *condition) {
    return ordered_sql(target, unordered_sql(target, condition));
}

HeapTupleData version_in(TupleTableSlot *row) {
    slot_getsomeattrs(row, 1);
    HeapTupleHeader version = DatumGetHeapTupleHeader(pg::get(row, 0).value);
    return exec::tuple_in(version, HeapTupleHeaderGetDatumLength(version));
}

} // namespace scd2::lookup
