// Reads the table's pages, and sorts the tuples as they are stored.
#include "lookup/ordered.h"
#include "lookup/period.h"
#include "pg/byte_sort.h"
#include "pg/hash_filter.h"
#include "pg/heap_scan.h"
#include "pg/sort_key.h"
#include "pg/spool.h"
#include "table/key_reader.h"

#include <xxhash.h>

namespace scd2::lookup {
namespace {

using table::Meta;

// How much quicker than the planner thinks a table is read here.
constexpr double scan_advantage = 4;

// The spanning versions. They are most of the live ones and hardly ever wanted, so little is kept of each.
class Spanning {
public:
    void add(uint64 key_hash, pg::Address address) {
        block_->entries[count_++] = {key_hash, address};
        if (count_ < block_size)
            return;
        SET_VARSIZE(block_, sizeof(Block));
        pg::set(blocks_.blank(), 0, pg::present(PointerGetDatum(block_)));
        blocks_.add(blocks_.blank());
        count_ = 0;
    }

    // In the order in which they were added. This ends the list.
    void visit_those_in(const pg::HashFilter &keys, pg::Callback<void(pg::Address)> visit) {
        auto visit_block = [&](const Block &block, int count) {
            CHECK_FOR_INTERRUPTS();
            for (const Entry &entry : std::span(block.entries.data(), count))
                if (keys.may_hold(entry.key_hash))
                    visit(entry.address);
        };
        auto *stored = pg::make<Block>();
        while (TupleTableSlot *row = blocks_.next()) {
            memcpy(stored, DatumGetPointer(pg::get(row, 0).value), sizeof(Block));
            visit_block(*stored, block_size);
        }
        visit_block(*block_, count_);
        blocks_.end();
    }

private:
    static constexpr int block_size = 500;

    struct Entry {
        uint64 key_hash;
        pg::Address address;
    };

    struct Block {
        int32 varlena_header;
        std::array<Entry, block_size> entries;
    };

    Block *block_ = pg::make<Block>();
    int count_ = 0;
    pg::Spool blocks_{{{"block", BYTEAOID}}, work_mem / 4};
};

// Rows have all of the table's columns.
class Loader {
public:
    Loader(const Source &source, const Window &window, const pg::SortKey &key, pg::ByteSort &sort)
        : source_(source), window_(window), start_(position_of(Meta::valid_from)),
          end_(position_of(Meta::valid_to)), key_of_(source.key(), source.history.all_columns), key_(key),
          sort_(sort) {}

    void load(pg::HeapScan &heap) {
        // About a bit for each version is plenty, since few keys are selected where many are spanned.
        pg::HashFilter selected_keys(std::min(heap.block_count() * 8, work_mem * uint64{1024} / 4));
        Spanning spanning;
        bool selected = false;
        auto sift = [&](pg::Row &row) {
            Window::End end = source_.real_end(row.word(end_));
            std::optional<Timestamp> start = row.word(start_);
            selected = start && window_.selects(*start, end);
            return selected || (start && window_.is_spanned(*start, end));
        };
        heap.scan_sifted(sift, [&](pg::Row &row, pg::Address address) {
            write_key(row);
            const uint64 hash = XXH3_64bits(key_.bytes().data(), key_.bytes().size());
            if (selected) {
                selected_keys.add(hash);
                add(row);
            } else
                spanning.add(hash, address);
            return true;
        });

        pg::Scratch scratch;
        spanning.visit_those_in(selected_keys, [&](pg::Address address) {
            scratch.use([&] {
                pg::Row &row = heap.fetch(address);
                write_key(row);
                add(row);
            });
        });
    }

private:
    int position_of(Meta meta) const {
        return pg::find_column(source_.history.all_columns, source_.history.layout.meta[meta]);
    }

    void write_key(pg::Row &row) {
        key_.clear();
        int position = 0;
        for (NullableDatum part : key_of_(row))
            key_.add(position++, part);
    }

    // Comes after write_key().
    void add(pg::Row &row) {
        key_.add_integer(row.word(start_).value_or(0));
        // NULL comes first, as in ORDER BY ... DESC.
        if (std::optional<Timestamp> end = row.word(end_))
            key_.add_integer(~*end);
        HeapTupleData tuple = row.as_tuple_of(source_.row_type);
        sort_.add(key_.bytes(), {reinterpret_cast<const char *>(tuple.t_data), tuple.t_len});
    }

    const Source &source_;
    const Window &window_;
    const int start_;
    const int end_;
    table::KeyReader key_of_;
    pg::SortKey key_;
    pg::ByteSort &sort_;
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
                    handler(pg::tuple_in(version->data(), version->size()));
            }
        });
        return more;
    }

    void close() override { sort.end(); }

    pg::ByteSort sort{work_mem};

private:
    static constexpr int batch_versions = 16;

    pg::Scratch scratch_;
};

} // namespace

OrderedVersions *sort_from_heap(const Source &source, const Window &window, Cost query_cost) {
    const table::History &history = source.history;
    std::optional<pg::SortKey> key = pg::SortKey::of(source.key().values());
    if (!key || history.column(Meta::valid_from)->type != history.scale.type ||
        history.column(Meta::valid_to)->type != history.scale.type)
        return nullptr;
    // The loader tests the periods, so a condition on them is only worth having to prune partitions.
    PlannedStmt *scan = pg::plan_serially(
        psprintf("SELECT * FROM %s AS t WHERE %s AND %s", history.sql,
                 source.relations.size() > 1 ? window.overlapping_sql() : "true", is_live_sql(source)));
    pg::HeapScan *heap =
        scan->planTree->total_cost < query_cost * scan_advantage ? pg::HeapScan::of(scan) : nullptr;
    if (!heap)
        return nullptr;

    auto *versions = pg::make<Sorted>();
    pg::Scratch().use([&] { Loader(source, window, *key, versions->sort).load(*heap); });
    heap->end();
    versions->sort.start();
    return versions;
}

} // namespace scd2::lookup
