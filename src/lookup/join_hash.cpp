// A hash join that knows about time. The server's would compare each version of a with every version of its
// match; this one finds those that overlap by bisection, and in order, so the gaps come for free.
#include "lookup/join.h"
#include "pg/cursor.h"

extern "C" {
#include "common/hashfn.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/clauses.h"
#include "optimizer/optimizer.h"
#include "rewrite/rewriteManip.h"
#include "utils/datum.h"
}

namespace scd2::lookup {
namespace {

enum Side { side_a, side_b };

// One "left = right" of the condition, which has an operand for each side.
struct Equation {
    std::array<Node *, 2> operands; // each with its side as the first table
    std::array<FmgrInfo, 2> hashes;
    FmgrInfo equal;
    Oid collation;
    bool a_is_left;
};

// The only side that an operand reads, if there is one.
std::optional<Side> side_of(Node *operand) {
    int table;
    if (!bms_get_singleton_member(pull_varnos(nullptr, operand), &table))
        return std::nullopt;
    return table == 1 ? side_a : side_b;
}

std::optional<Equation> as_equation(Node *clause) {
    if (!is_opclause(clause) || list_length(castNode(OpExpr, clause)->args) != 2)
        return std::nullopt;
    auto *operation = static_cast<OpExpr *>(copyObjectImpl(clause));
    std::array operands{get_leftop(operation), get_rightop(operation)};
    std::optional<Side> left = side_of(operands[0]);
    std::optional<Side> right = side_of(operands[1]);
    std::array<RegProcedure, 2> hashes;
    if (!left || !right || left == right || !op_hashjoinable(operation->opno, exprType(operands[0])) ||
        !op_strict(operation->opno) || !get_op_hash_functions(operation->opno, &hashes[0], &hashes[1]))
        return std::nullopt;

    Equation equation{};
    equation.collation = operation->inputcollid;
    equation.a_is_left = left == side_a;
    fmgr_info(get_opcode(operation->opno), &equation.equal);
    for (int i : {0, 1}) {
        Side side = i == 0 ? *left : *right;
        ChangeVarNodes(operands[i], 2, 1, 0);
        equation.operands[side] = operands[i];
        fmgr_info(hashes[i], &equation.hashes[side]);
    }
    return equation;
}

// None, unless the whole condition consists of them.
pg::Vec<Equation> equations_of(Expr *condition) {
    auto *tree = reinterpret_cast<Node *>(condition);
    if (contain_subplans(tree) || contain_volatile_functions(tree))
        return {};
    pg::Vec<Equation> equations;
    ListCell *cell;
    foreach (cell, make_ands_implicit(condition)) {
        std::optional<Equation> equation = as_equation(static_cast<Node *>(lfirst(cell)));
        if (!equation)
            return {};
        equations.push(*equation);
    }
    return equations;
}

// A side's versions, each followed by its operands.
pg::Cursor read_side(const Source &source, const pg::Vec<Equation> &equations, Side side) {
    List *operands = NIL;
    pg::Strings outputs;
    for (const Equation &equation : equations) {
        operands = lappend(operands, equation.operands[side]);
        outputs.push(psprintf("$%d", list_length(operands)));
    }
    return source.read(side_sql(source, pg::join(outputs)), operands);
}

// The versions of b, in order of their operands' hash and then of time.
class Table {
public:
    explicit Table(const pg::Vec<Equation> &equations) : equations_(equations) {}

    // Returns false if the versions do not fit in memory.
    bool load(pg::Cursor versions) {
        MemoryContext context =
            AllocSetContextCreate(CurrentMemoryContext, "scd2 join", ALLOCSET_DEFAULT_SIZES);
        MemoryContext outer = MemoryContextSwitchTo(context);
        entries_ = {};
        MemoryContextSwitchTo(outer);

        size_t limit = get_hash_memory_limit();
        bool fits = versions.expected_bytes() <= limit;
        for (bool more = true; more && fits;)
            more = versions.advance([&](TupleTableSlot *row) {
                if (fits)
                    add(row, context);
                fits = MemoryContextMemAllocated(context, false) <= limit;
            });
        versions.close();

        if (fits)
            arrange();
        else
            MemoryContextDelete(context);
        return fits;
    }

    // Calls `each` with the versions that match a row of a, in order of their starts.
    template <class Each>
    void find(TupleTableSlot *row, Period period, Each each) const {
        std::optional<uint32> hash = hash_of(row, side_a);
        if (!hash)
            return;
        const Entry *end = buckets_[bucket_of(*hash) + 1];
        const Entry *entry = std::partition_point(buckets_[bucket_of(*hash)], end, [&](const Entry &other) {
            return other.hash < *hash || (other.hash == *hash && other.reach <= period.start);
        });
        for (; entry < end && entry->hash == *hash && entry->version.period.start < period.end; entry++) {
            CHECK_FOR_INTERRUPTS();
            if (entry->version.period.end > period.start && matches(row, *entry))
                each(entry->version);
        }
    }

private:
    struct Entry {
        uint32 hash;
        TimestampTz reach; // the latest end among the entries with this hash so far
        JoinVersion version;
        Datum *operands;
    };

    // Nothing if an operand is NULL, which matches nothing.
    std::optional<uint32> hash_of(const TupleTableSlot *row, Side side) const {
        uint32 hash = 0;
        for (int i = 0; i < equations_.size(); i++) {
            NullableDatum operand = pg::get(row, JoinVersion::width + i);
            if (operand.isnull)
                return std::nullopt;
            Equation &equation = equations_[i];
            hash = hash_combine(hash, DatumGetUInt32(FunctionCall1Coll(&equation.hashes[side],
                                                                       equation.collation, operand.value)));
        }
        return hash;
    }

    bool matches(const TupleTableSlot *row, const Entry &entry) const {
        for (int i = 0; i < equations_.size(); i++) {
            Equation &equation = equations_[i];
            Datum left = pg::get(row, JoinVersion::width + i).value;
            Datum right = entry.operands[i];
            if (!equation.a_is_left)
                std::swap(left, right);
            if (!DatumGetBool(FunctionCall2Coll(&equation.equal, equation.collation, left, right)))
                return false;
        }
        return true;
    }

    void add(TupleTableSlot *row, MemoryContext context) {
        slot_getallattrs(row);
        std::optional<uint32> hash = hash_of(row, side_b);
        if (!hash)
            return;
        MemoryContext outer = MemoryContextSwitchTo(context);
        auto copy = [&](int column) {
            Form_pg_attribute type = TupleDescAttr(row->tts_tupleDescriptor, column);
            return datumCopy(row->tts_values[column], type->attbyval, type->attlen);
        };
        Entry entry{*hash,
                    0,
                    {JoinVersion::in(row).period, copy(JoinVersion::width - 1)},
                    pg::allocate<Datum>(equations_.size())};
        for (int i = 0; i < equations_.size(); i++)
            entry.operands[i] = copy(JoinVersion::width + i);
        entries_.push(entry);
        MemoryContextSwitchTo(outer);
    }

    size_t bucket_of(uint32 hash) const { return (uint64{hash} * bucket_count_) >> 32; }

    void arrange() {
        std::ranges::sort(entries_, {}, [](const Entry &entry) {
            return std::pair(entry.hash, entry.version.period.start);
        });
        bucket_count_ = entries_.size() / 4 + 1;
        buckets_ = pg::allocate<const Entry *>(bucket_count_ + 1);
        size_t filled = 0;
        const Entry *previous = nullptr;
        for (Entry &entry : entries_) {
            entry.reach = entry.version.period.end;
            if (previous && previous->hash == entry.hash)
                entry.reach = std::max(entry.reach, previous->reach);
            while (filled <= bucket_of(entry.hash))
                buckets_[filled++] = &entry;
            previous = &entry;
        }
        std::fill(buckets_ + filled, buckets_ + bucket_count_ + 1, entries_.end());
    }

    pg::Vec<Equation> equations_;
    pg::Vec<Entry> entries_;
    size_t bucket_count_ = 0;
    const Entry **buckets_ = nullptr; // where each bucket starts, and the last one ends
};

class HashJoin : public Producer {
public:
    HashJoin(const Join &join, const Table &b, pg::Cursor a) : join_(join), b_(b), a_(a) {}

    bool advance() override {
        return a_.advance([&](TupleTableSlot *row) { add(row); });
    }

    void close() override { a_.close(); }

private:
    void add(TupleTableSlot *row) const {
        slot_getallattrs(row);
        JoinVersion a = JoinVersion::in(row);
        TimestampTz reached = a.period.start;
        b_.find(row, a.period, [&](const JoinVersion &b) {
            Period match = a.period.within(b.period);
            join_.add_gap({reached, match.start}, a.row);
            join_.add_match(match, a.row, b.row);
            reached = std::max(reached, match.end);
        });
        join_.add_gap({reached, a.period.end}, a.row);
    }

    Join join_;
    Table b_;
    pg::Cursor a_;
};

} // namespace

Producer *join_by_hash(const Join &join) {
    pg::Vec<Equation> equations = equations_of(join.condition.tree);
    Table table(equations);
    if (equations.empty() || !table.load(read_side(join.b, equations, side_b)))
        return nullptr;
    return pg::make<HashJoin>(join, table, read_side(join.a, equations, side_a));
}

} // namespace scd2::lookup
