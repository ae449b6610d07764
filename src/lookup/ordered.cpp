#include "lookup/ordered.h"

#include "lookup/period.h"
#include "pg/byte_sort.h"
#include "pg/heap_scan.h"
#include "pg/sort_key.h"
#include "table/key_reader.h"

namespace scd2::lookup {
namespace {

using table::Meta;

class ByQuery : public OrderedVersions {
public:
    ByQuery(const Source &source, const Window &window)
        : rows_(source.read(versions_sql(source, window.sql(), !window.selects_whole_past()),
                            key_trees(source))) {}

    bool advance(Handler handler) override {
        return rows_.advance([&](TupleTableSlot *row) { handler(version_in(row)); });
    }

    void close() override { rows_.close(); }

private:
    pg::Cursor rows_;
};

// Reads the table's pages, and sorts the tuples as they are stored.
class FromHeap : public OrderedVersions {
public:
    // Null unless the planner too would read every page, and the key can be sorted as bytes.
    static FromHeap *of(const Source &source, const Window &window) {
        const table::History &history = source.history;
        std::optional<pg::SortKey> key = pg::SortKey::of(source.key().values());
        if (!key || history.distribution || history.column(Meta::valid_from)->type != history.scale.type ||
            history.column(Meta::valid_to)->type != history.scale.type)
            return nullptr;
        pg::HeapScan *heap = pg::HeapScan::of(pg::plan_serially(psprintf(
            "SELECT * FROM %s AS t WHERE (%s) AND %s", history.sql, window.sql(), is_live_sql(source))));
        if (!heap)
            return nullptr;
        auto *versions = pg::make<FromHeap>();
        versions->load(source, window, *heap, *key);
        return versions;
    }

    bool advance(Handler handler) override {
        bool more = true;
        scratch_.use([&] {
            for (int count = 0; more && count < batch_versions; count++) {
                std::optional<std::string_view> version = sort_.next();
                if ((more = version.has_value()))
                    handler(pg::tuple_in(version->data(), version->size()));
            }
        });
        return more;
    }

    void close() override { sort_.end(); }

private:
    static constexpr int batch_versions = 16;

    void load(const Source &source, const Window &window, pg::HeapScan &heap, pg::SortKey &key) {
        const table::History &history = source.history;
        const int start = pg::find_column(history.all_columns, history.layout.meta[Meta::valid_from]);
        const int end = pg::find_column(history.all_columns, history.layout.meta[Meta::valid_to]);
        table::KeyReader key_of(source.key());
        pg::Row view = source.version_view();

        auto selected = [&](pg::Row &row) {
            std::optional<Timestamp> ends = row.word(end);
            std::optional<Timestamp> starts = row.word(start);
            return starts && window.selects(*starts, ends);
        };
        heap.scan_sifted(selected, [&](pg::Row &row, pg::Address) {
            HeapTupleData tuple = row.as_tuple_of(source.row_type);
            view.point_at(tuple.t_data, tuple.t_len);
            key.clear();
            int position = 0;
            for (NullableDatum part : key_of(view))
                key.add(position++, part);
            key.add_integer(DatumGetTimestamp(row[start].value));
            sort_.add(key.bytes(), {reinterpret_cast<const char *>(tuple.t_data), tuple.t_len});
            return true;
        });
        heap.end();
        sort_.start();
    }

    pg::ByteSort sort_{work_mem};
    pg::Scratch scratch_;
};

// Walking the key's index takes longer than sorting, but gives the first rows at once and needs no disk.
bool walks_index(const Source &source, const Window &window) {
    return window.selects_whole_past() && !source.history.distribution &&
           !IsA(pg::plan_serially(versions_sql(source, window.sql()), key_trees(source))->planTree, Sort);
}

} // namespace

OrderedVersions *read_in_order(const Source &source, const Window &window) {
    if (FromHeap *versions = walks_index(source, window) ? nullptr : FromHeap::of(source, window))
        return versions;
    return pg::make<ByQuery>(source, window);
}

List *key_trees(const Source &source) {
    List *trees = NIL;
    for (Node *tree : source.key().trees(source.history.relid))
        trees = lappend(trees, tree);
    return trees;
}

const char *versions_sql(const Source &source, const char *condition, bool by_sorting) {
    pg::Strings key;
    pg::Strings positions;
    for (int part = 1; part <= source.key().size(); part++) {
        key.push(psprintf("$%d", part));
        positions.push(psprintf("%d", part + 1));
    }
    positions.push(psprintf("%d", key.size() + 2));
    // Without the fence, the planner overrates walking the key's index for a small share of the versions.
    return pg::fill(R"(
        SELECT * FROM (
            SELECT {row}, {key}, {start} FROM {table} AS t WHERE ({condition}) AND {live} {fence}
        ) AS versions ORDER BY {key_and_start})",
                    {{"row", source.row_sql()},
                     {"key", pg::join(key)},
                     {"start", source.history.meta_sql(Meta::valid_from, "t")},
                     {"table", source.history.sql},
                     {"condition", condition},
                     {"live", is_live_sql(source)},
                     {"fence", by_sorting && !source.history.distribution ? "OFFSET 0" : ""},
                     {"key_and_start", pg::join(positions)}});
}

HeapTupleData version_in(TupleTableSlot *row) {
    slot_getsomeattrs(row, 1);
    HeapTupleHeader version = DatumGetHeapTupleHeader(pg::get(row, 0).value);
    return pg::tuple_in(version, HeapTupleHeaderGetDatumLength(version));
}

} // namespace scd2::lookup
