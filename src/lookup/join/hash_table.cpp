#include "lookup/join/hash_table.h"

extern "C" {
#include "utils/datum.h"
}

namespace scd2::lookup {

JoinTable::JoinTable(const Join &join, const Equations &equations)
    : join_(join), equations_(equations),
      context_(AllocSetContextCreate(CurrentMemoryContext, "scd2 join", ALLOCSET_DEFAULT_SIZES)) {
    MemoryContext outer = MemoryContextSwitchTo(context_);
    entries_ = {};
    MemoryContextSwitchTo(outer);
}

void JoinTable::add(const TupleTableSlot *b, uint32 hash) {
    MemoryContext outer = MemoryContextSwitchTo(context_);
    auto copy = [&](int column) {
        Form_pg_attribute type = TupleDescAttr(b->tts_tupleDescriptor, column);
        return datumCopy(b->tts_values[column], type->attbyval, type->attlen);
    };
    Entry entry{hash,
                0,
                {JoinVersion::in(b).period, copy(JoinVersion::width - 1)},
                pg::Values::allocate(equations_.operand_count(side_b))};
    for (int i = 0; i < equations_.operand_count(side_b); i++) {
        const int column = JoinVersion::width + i;
        entry.operands.set(i, b->tts_isnull[column] ? pg::null_value : pg::present(copy(column)));
    }
    entries_.push(entry);
    MemoryContextSwitchTo(outer);
}

void JoinTable::arrange() {
    std::ranges::sort(entries_, {},
                      [](const Entry &entry) { return std::pair(entry.hash, entry.version.period.start); });
    bucket_count_ = entries_.size() / 4 + 1;
    buckets_ = pg::allocate<Entry *>(bucket_count_ + 1, context_);
    Entry *next = buckets_[0] = entries_.begin();
    for (size_t bucket = 0; bucket < bucket_count_; bucket++) {
        while (next != entries_.end() && bucket_of(next->hash) == bucket)
            next++;
        buckets_[bucket + 1] = next;
        set_latest_ends({buckets_[bucket], next});
    }
}

TimestampTz JoinTable::set_latest_ends(Tree tree) {
    if (tree.empty())
        return DT_NOBEGIN;
    const size_t middle = tree.size() / 2;
    return tree[middle].latest_end =
               std::max({tree[middle].version.period.end, set_latest_ends(tree.first(middle)),
                         set_latest_ends(tree.subspan(middle + 1))});
}

template <class Visit>
void JoinTable::visit_overlapping(Tree tree, uint32 hash, Span period, Visit &visit) {
    while (!tree.empty()) {
        const size_t middle = tree.size() / 2;
        const Entry &root = tree[middle];
        if (root.latest_end <= period.start)
            return;
        if (std::pair(root.hash, root.version.period.start) >= std::pair(hash, period.end)) {
            tree = tree.first(middle);
            continue;
        }
        if (root.hash == hash) {
            visit_overlapping(tree.first(middle), hash, period, visit);
            if (root.version.period.end > period.start)
                visit(root);
        }
        tree = tree.subspan(middle + 1);
    }
}

void JoinTable::join(const TupleTableSlot *row, std::optional<uint32> hash) const {
    const JoinVersion a = JoinVersion::in(row);
    TimestampTz reached = a.period.start;
    auto match = [&](const Entry &entry) {
        CHECK_FOR_INTERRUPTS();
        if (!equations_.hold(row, entry.operands))
            return;
        const Span both = a.period.within(entry.version.period);
        join_.add_gap({reached, both.start}, a.row);
        join_.add_match(both, a.row, entry.version.row);
        reached = std::max(reached, both.end);
    };
    if (hash)
        visit_overlapping({buckets_[bucket_of(*hash)], buckets_[bucket_of(*hash) + 1]}, *hash, a.period,
                          match);
    join_.add_gap({reached, a.period.end}, a.row);
}

} // namespace scd2::lookup
