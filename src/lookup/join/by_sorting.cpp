// Both sides are sorted by their operands' hash, so that only a small part of b is in memory at a time.
#include "exec/byte_sort.h"
#include "exec/sort_key.h"
#include "lookup/join/hash_table.h"

namespace scd2::lookup {
namespace {

// Below this share of b's size, a is better served by the server's plans, which may use b's indexes.
constexpr double least_share_of_a = 0.125;
constexpr int part_bytes = 16 * 1024;
constexpr int batch_versions = 16;

// One side's versions, in order of hash and then of time.
class SortedSide {
public:
    SortedSide(const Equations &equations, Side side) : equations_(equations), side_(side) {}

    // Calls note(hash, bytes) for each version that it takes.
    template <class Note>
    void load(pg::Cursor &versions, Note note) {
        row_ = MakeSingleTupleTableSlot(CreateTupleDescCopy(versions.columns()), &TTSOpsMinimalTuple);
        exec::SortKey key;
        auto add = [&](TupleTableSlot *row) {
            slot_getallattrs(row);
            std::optional<uint32> hash = equations_.hash(row, side_);
            if (!hash && side_ == side_b)
                return;
            key.clear();
            key.add_integer(hash.value_or(0));
            key.add_integer(JoinVersion::in(row).period.start);
            MinimalTuple tuple = ExecCopySlotMinimalTuple(row);
            sort_.add(key.bytes(), {reinterpret_cast<const char *>(tuple), tuple->t_len});
            note(hash.value_or(0), tuple->t_len);
        };
        while (versions.advance(add)) {
        }
        sort_.start();
        advance();
    }

    // Deformed, or null at the end.
    const TupleTableSlot *row() const { return TTS_EMPTY(row_) ? nullptr : row_; }
    size_t row_size() const { return row_size_; }
    std::optional<uint32> hash() const { return hash_; }

    void advance() {
        ExecClearTuple(row_);
        std::optional<std::string_view> tuple = sort_.next();
        if (!tuple)
            return;
        row_size_ = tuple->size();
        slot_getallattrs(ExecStoreMinimalTuple(
            reinterpret_cast<MinimalTuple>(const_cast<char *>(tuple->data())), row_, false));
        scratch_.use([&] { hash_ = equations_.hash(row_, side_); });
    }

    void close() { sort_.end(); }

private:
    Equations equations_;
    Side side_;
    exec::ByteSort sort_{work_mem};
    size_t row_size_ = 0;
    TupleTableSlot *row_ = nullptr;
    std::optional<uint32> hash_;
    pg::Scratch scratch_;
};

class SortJoin : public Producer {
public:
    SortJoin(const Join &join, const Equations &equations)
        : a_(equations, side_a), b_(equations, side_b), part_(join, equations) {}

    // Returns false if the versions of b that have one hash may not fit in memory.
    bool load(pg::Cursor &a, pg::Cursor &b) {
        constexpr size_t range_count = 16384;
        auto *ranges = pg::allocate<size_t>(range_count);
        b_.load(b, [&](uint32 hash, size_t bytes) { ranges[hash % range_count] += bytes; });
        // The table rounds sizes up, and has an entry for each version.
        if (*std::max_element(ranges, ranges + range_count) > get_hash_memory_limit() / 3)
            return false;
        a_.load(a, [](uint32, size_t) {});
        load_part();
        return true;
    }

    bool advance() override {
        for (int count = 0; a_.row() && count < batch_versions; count++) {
            while (b_.row() && a_.hash() >= b_.hash())
                load_part();
            scratch_.use([&] { part_.join(a_.row(), a_.hash()); });
            a_.advance();
        }
        return a_.row();
    }

    void close() override {
        a_.close();
        b_.close();
    }

private:
    // A part has all the versions of each of its hashes.
    void load_part() {
        part_.clear();
        uint32 last = 0;
        for (size_t bytes = 0; b_.row() && (bytes < part_bytes || b_.hash() == last); b_.advance()) {
            bytes += b_.row_size();
            last = b_.hash().value_or(0);
            part_.add(b_.row(), last);
        }
        part_.arrange();
    }

    SortedSide a_;
    SortedSide b_;
    JoinTable part_;
    pg::Scratch scratch_;
};

} // namespace

Producer *join_by_sorting(const Join &join, const Equations &equations) {
    pg::Cursor a = equations.read(join.a, side_a);
    pg::Cursor b = equations.read(join.b, side_b);
    auto *sorted = pg::make<SortJoin>(join, equations);
    bool suits = a.expected_bytes() >= b.expected_bytes() * least_share_of_a && sorted->load(a, b);
    a.close();
    b.close();
    if (suits)
        return sorted;
    sorted->close();
    return nullptr;
}

} // namespace scd2::lookup
