// All of b is held in memory, and a streams past it.
#include "lookup/join/hash_table.h"

namespace scd2::lookup {
namespace {

// Returns false if the versions do not fit in memory.
bool load(JoinTable &table, const Equations &equations, pg::Cursor versions) {
    const size_t limit = get_hash_memory_limit();
    bool fits = versions.expected_bytes() <= limit;
    for (bool more = true; more && fits;)
        more = versions.advance([&](TupleTableSlot *row) {
            slot_getallattrs(row);
            if (std::optional<uint32> hash = equations.hash(row, side_b); hash && fits)
                table.add(row, *hash);
            fits = table.bytes() <= limit;
        });
    versions.close();
    if (fits)
        table.arrange();
    else
        table.discard();
    return fits;
}

class HashJoin : public Producer {
public:
    HashJoin(const Equations &equations, const JoinTable &b, pg::Cursor a)
        : equations_(equations), b_(b), a_(a) {}

    bool advance() override {
        return a_.advance([&](TupleTableSlot *row) {
            slot_getallattrs(row);
            b_.join(row, equations_.hash(row, side_a));
        });
    }

    void close() override { a_.close(); }

private:
    Equations equations_;
    JoinTable b_;
    pg::Cursor a_;
};

} // namespace

Producer *join_by_hash(const Join &join, const Equations &equations) {
    JoinTable table(join, equations);
    if (!load(table, equations, equations.read(join.b, side_b)))
        return nullptr;
    return pg::make<HashJoin>(equations, table, equations.read(join.a, side_a));
}

} // namespace scd2::lookup
