// Sorts the tuples that a PageReader finds, as they are stored.
#include "exec/byte_sort.h"
#include "exec/hash_filter.h"
#include "exec/spool.h"
#include "lookup/diff/ordered.h"
#include "lookup/diff/page_reader.h"
#include "lookup/settings.h"
#include "lookup/validity.h"

namespace scd2::lookup {
namespace {

// How much quicker than the planner thinks a table is read here.
constexpr double scan_advantage = 4;

class Collector : public Finds {
public:
    Collector(const exec::HeapScan &heap, exec::ByteSort &sort)
        // About a bit for each version is plenty, since few keys are selected where many are spanned.
        : sort_(sort), selected_keys_(std::min(heap.block_count() * 8, work_mem * uint64{1024} / 4)) {}

    void add_selected(const Selected &version) override {
        selected_keys_.add(version.key_hash);
        sort_.add(version.order, version.tuple);
    }

    void add_spanning(std::span<const Spanning> versions) override {
        const char *bytes = reinterpret_cast<const char *>(versions.data());
        text *list = cstring_to_text_with_len(bytes, versions.size_bytes());
        pg::set(spanning_.blank(), 0, pg::present(PointerGetDatum(list)));
        spanning_.add(spanning_.blank());
        pfree(list);
    }

    // Call it after the scan. The filter is approximate, so it may visit other keys' versions too.
    void visit_spanning_of_selected_keys(pg::Callback<void(exec::RowId)> visit) {
        while (TupleTableSlot *row = spanning_.next()) {
            CHECK_FOR_INTERRUPTS();
            for (std::string_view list = pg::view_of(pg::get(row, 0).value); !list.empty();
                 list.remove_prefix(sizeof(Spanning))) {
                Spanning version;
                memcpy(&version, list.data(), sizeof(version));
                if (selected_keys_.may_hold(version.key_hash))
                    visit(version.address);
            }
        }
        spanning_.end();
    }

private:
    exec::ByteSort &sort_;
    exec::HashFilter selected_keys_;
    exec::Spool spanning_{{{"list", BYTEAOID}}, work_mem / 4};
};

class Sorted : public OrderedVersions {
public:
    bool advance(Handler handler) override {
        bool more = true;
        scratch_.use([&] {
            for (int count = 0; more && count < batch_versions; count++) {
                std::optional<std::string_view> version = sort.next();
                more = version.has_value();
                if (version)
                    handler(exec::tuple_in(version->data(), version->size()));
            }
        });
        return more;
    }

    void close() override { sort.end(); }

    exec::ByteSort sort{work_mem};

private:
    static constexpr int batch_versions = 16;

    pg::Scratch scratch_;
};

} // namespace

OrderedVersions *sort_from_heap(const Table &target, const Window &window, Cost query_cost) {
    const table::History &history = target.history;
    if (!PageReader::can_read(target))
        return nullptr;
    // The reader tests the periods itself. The query tests them only so that partitions are pruned.
    PlannedStmt *scan = pg::plan_serially(
        psprintf("SELECT * FROM %s AS t WHERE %s AND %s", history.sql,
                 target.relations.size() > 1 ? window.overlapping_sql(target) : "true", is_live_sql(target)));
    const bool pays = method == own_sort || scan->planTree->total_cost < query_cost * scan_advantage;
    exec::HeapScan *heap = pays ? exec::HeapScan::of(scan, true) : nullptr;
    if (!heap)
        return nullptr;

    auto *versions = pg::make<Sorted>();
    pg::Scratch().use([&] {
        Collector collector(*heap, versions->sort);
        PageReader reader(target, window, *heap, collector);
        reader.read_all();
        pg::Scratch scratch;
        collector.visit_spanning_of_selected_keys([&](exec::RowId address) {
            scratch.use([&] {
                Selected version = reader.read_again(address);
                versions->sort.add(version.order, version.tuple);
            });
        });
    });
    heap->end();
    versions->sort.start();
    return versions;
}

} // namespace scd2::lookup
