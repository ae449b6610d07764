// A join of any size. Both sides are sorted by their operands' hash and then by start, and read together.
// Each version is matched with the other side's versions that have started and not ended:
//
//     a  [1--------------9)      at 1, a starts and finds no b
//     b      [3--5)  [7-----     at 3, b finds a: gap [1, 3), match [3, 5)
//                                at 7, b finds a: gap [5, 7), match [7, 9)
//
// Each comparison gives a row or drops a version that has ended, so the cost is that of the sort and the
// result.
#include "exec/byte_sort.h"
#include "exec/sort_key.h"
#include "exec/spool.h"
#include "lookup/join/equations.h"
#include "lookup/settings.h"

namespace scd2::lookup {
namespace {

// The server's plans may use b's indexes, but compare all versions that have the same operands. So they get
// the join only if a is below this share of b's size, and few of its versions have the same operands.
constexpr double small_share = 0.125;
constexpr int64 few_versions = 64;
constexpr size_t hash_ranges = 16384;
constexpr int batch_versions = 16;

// One side's versions, in order of hash and then of time.
class SortedSide {
public:
    SortedSide(const Equations &equations, Side side) : equations_(equations), side_(side) {}

    // Takes the versions whose hash is wanted.
    void load(pg::Cursor &versions, pg::Callback<bool(std::optional<uint32>)> is_wanted) {
        row_ = MakeSingleTupleTableSlot(CreateTupleDescCopy(versions.columns()), &TTSOpsMinimalTuple);
        exec::SortKey key;
        auto add = [&](TupleTableSlot *row) {
            slot_getallattrs(row);
            std::optional<uint32> hash = equations_.hash(row, side_);
            if (!is_wanted(hash))
                return;
            key.clear();
            key.add_integer(hash.value_or(0));
            key.add_integer(JoinVersion::in(row).period.start);
            MinimalTuple tuple = ExecCopySlotMinimalTuple(row);
            sort_.add(key.bytes(), {reinterpret_cast<const char *>(tuple), tuple->t_len});
        };
        while (versions.advance(add)) {
        }
        sort_.start();
        advance();
    }

    // Deformed, or null at the end.
    TupleTableSlot *row() const { return TTS_EMPTY(row_) ? nullptr : row_; }
    std::optional<uint32> hash() const { return hash_; }
    auto place() const { return std::pair(hash_.value_or(0), JoinVersion::in(row_).period.start); }

    void advance() {
        ExecClearTuple(row_);
        std::optional<std::string_view> tuple = sort_.next();
        if (!tuple)
            return;
        slot_getallattrs(ExecStoreMinimalTuple(
            reinterpret_cast<MinimalTuple>(const_cast<char *>(tuple->data())), row_, false));
        scratch_.use([&] { hash_ = equations_.hash(row_, side_); });
    }

    void close() { sort_.end(); }

private:
    Equations equations_;
    Side side_;
    exec::ByteSort sort_{work_mem};
    TupleTableSlot *row_ = nullptr;
    std::optional<uint32> hash_;
    pg::Scratch scratch_;
};

// One side's versions that have started, less those that are known to have ended. They go to disk if they are
// many.
class Started {
public:
    explicit Started(const pg::Columns &columns)
        : width_(columns.size()), held_(columns, work_mem / 4), kept_(columns, work_mem / 4) {}

    // `start` replaces the version's own.
    void add(const TupleTableSlot *row, TimestampTz start) { put(held_, row, start); }

    // `visit` returns a version's new start, or nothing to drop it.
    template <class Visit>
    void revise(Visit visit) {
        if (held_.size() == 0)
            return;
        while (const TupleTableSlot *row = held_.next()) {
            CHECK_FOR_INTERRUPTS();
            scratch_.use([&] {
                if (std::optional<TimestampTz> start = visit(row, JoinVersion::in(row)))
                    put(kept_, row, *start);
            });
        }
        held_.clear();
        std::swap(held_, kept_);
    }

    void clear() { held_.clear(); }

    void close() {
        held_.end();
        kept_.end();
    }

private:
    void put(exec::Spool &spool, const TupleTableSlot *row, TimestampTz start) const {
        pg::Values(spool.blank()).assign(row, width_);
        pg::set(spool.blank(), 0, pg::nullable(start));
        spool.add(spool.blank());
    }

    int width_;
    exec::Spool held_;
    exec::Spool kept_;
    pg::Scratch scratch_;
};

// While a version of a is held, its start moves on to the first moment that has no row in the output yet.
class SortJoin : public Producer {
public:
    SortJoin(const Join &join, const Equations &equations, const pg::Cursor &a, const pg::Cursor &b)
        : join_(join), equations_(equations), a_(equations, side_a), b_(equations, side_b),
          started_a_(pg::columns_of(a.columns())), started_b_(pg::columns_of(b.columns())) {}

    // Returns false if the server is to do the join.
    bool load(pg::Cursor &a, pg::Cursor &b) {
        auto *counts = pg::allocate<int64>(hash_ranges);
        a_.load(a, [&](std::optional<uint32> hash) {
            if (hash)
                counts[*hash % hash_ranges]++;
            return true;
        });
        if (method != own_sort && a.expected_bytes() < b.expected_bytes() * small_share &&
            *std::max_element(counts, counts + hash_ranges) <= few_versions)
            return false;
        b_.load(b, [&](std::optional<uint32> hash) { return hash && counts[*hash % hash_ranges] > 0; });
        return true;
    }

    bool advance() override {
        for (int count = 0; count < batch_versions; count++) {
            if (!a_.row() && !b_.row()) {
                end_hash();
                return false;
            }
            const bool takes_a = !b_.row() || (a_.row() && a_.place() < b_.place());
            SortedSide &side = takes_a ? a_ : b_;
            if (uint32 hash = side.place().first; std::exchange(hash_, hash) != hash)
                end_hash();
            if (takes_a)
                start_a();
            else
                start_b();
            side.advance();
        }
        return true;
    }

    void close() override {
        a_.close();
        b_.close();
        started_a_.close();
        started_b_.close();
    }

private:
    using Start = std::optional<TimestampTz>;

    bool match(const TupleTableSlot *a, const TupleTableSlot *b) const {
        return equations_.hold(a, pg::Values(b).from(JoinVersion::width));
    }

    void start_a() {
        const JoinVersion a = JoinVersion::in(a_.row());
        if (!a_.hash())
            return join_.add_gap(a.period, a.row);
        TimestampTz reached = a.period.start;
        started_b_.revise([&](const TupleTableSlot *row, const JoinVersion &b) -> Start {
            if (b.period.end <= a.period.start)
                return std::nullopt;
            if (match(a_.row(), row)) {
                const Span both = a.period.within(b.period);
                join_.add_match(both, a.row, b.row);
                reached = std::max(reached, both.end);
            }
            return b.period.start;
        });
        started_a_.add(a_.row(), reached);
    }

    void start_b() {
        const JoinVersion b = JoinVersion::in(b_.row());
        started_a_.revise([&](const TupleTableSlot *row, const JoinVersion &a) -> Start {
            if (a.period.end <= b.period.start) {
                join_.add_gap(a.period, a.row);
                return std::nullopt;
            }
            if (!match(row, b_.row()))
                return a.period.start;
            const Span both{b.period.start, std::min(a.period.end, b.period.end)};
            join_.add_gap({a.period.start, both.start}, a.row);
            join_.add_match(both, a.row, b.row);
            return std::max(a.period.start, both.end);
        });
        started_b_.add(b_.row(), b.period.start);
    }

    void end_hash() {
        started_a_.revise([&](const TupleTableSlot *, const JoinVersion &a) -> Start {
            join_.add_gap(a.period, a.row);
            return std::nullopt;
        });
        started_b_.clear();
    }

    Join join_;
    Equations equations_;
    SortedSide a_;
    SortedSide b_;
    Started started_a_;
    Started started_b_;
    uint32 hash_ = 0;
};

} // namespace

Producer *join_by_sorting(const Join &join, const Equations &equations) {
    pg::Cursor a = equations.read(join.a, side_a);
    pg::Cursor b = equations.read(join.b, side_b);
    auto *sorted = pg::make<SortJoin>(join, equations, a, b);
    const bool suits = sorted->load(a, b);
    a.close();
    b.close();
    if (suits)
        return sorted;
    sorted->close();
    return nullptr;
}

} // namespace scd2::lookup
