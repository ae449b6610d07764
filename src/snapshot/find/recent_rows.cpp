#include "snapshot/find/recent_rows.h"

#include "exec/shared_scan.h"
#include "pg/compat.h"
#include "snapshot/find/workers_plan.h"

#include <xxhash.h>

extern "C" {
#include "access/table.h"
#include "access/xlog.h"
#include "catalog/pg_enum.h"
#include "catalog/pg_inherits.h"
#include "utils/catcache.h"
#include "utils/snapmgr.h"
#include "utils/syscache.h"
}

namespace scd2::snapshot {

bool recent_rows_enabled = true;

namespace {

class Signature {
public:
    template <class... Numbers>
    void add(Numbers... numbers) {
        std::array<uint64, sizeof...(numbers)> words{static_cast<uint64>(numbers)...};
        hash_ = XXH3_64bits_withSeed(words.data(), sizeof(words), hash_);
    }
    void add_text(const char *text) { hash_ = XXH3_64bits_withSeed(text, strlen(text), hash_); }
    uint64 value() const { return hash_; }

private:
    uint64 hash_ = sizeof(Bookmark);
};

// Whether the same two rows always compare alike. A function in a tracked expression could be replaced;
// under `latest`, a row's fate depends on its key's other rows; under views that block widening, every row is
// checked.
bool compares_alike_each_time(const Plan &plan) {
    if (plan.rules.is_log())
        return true; // an event that a run has seen is remembered
    return plan.rules.on_duplicate == OnDuplicate::error && !plan.delete_scope_sql &&
           std::ranges::all_of(plan.tracked,
                               [](const pg::Expression &entry) { return entry.column() >= 0; }) &&
           std::ranges::none_of(plan.target.evolution.fits, &table::Fit::blockers);
}

// What the same bytes mean changes with an enum's labels and a composite's attributes.
void add_type(Signature &signature, Oid type) {
    check_stack_depth();
    signature.add(type);
    if (type < FirstGenbkiObjectId)
        return;
    switch (get_typtype(type)) {
    case TYPTYPE_ENUM: {
        CatCList *values = SearchSysCacheList1(ENUMTYPOIDNAME, ObjectIdGetDatum(type));
        for (int i = 0; i < values->n_members; i++) {
            Oid value = reinterpret_cast<Form_pg_enum>(GETSTRUCT(&values->members[i]->tuple))->oid;
            signature.add(value);
            // The list may be newer than the cache from which a conversion takes the label.
            signature.add_text(DatumGetCString(DirectFunctionCall1(enum_out, ObjectIdGetDatum(value))));
        }
        return ReleaseSysCacheList(values);
    }
    case TYPTYPE_COMPOSITE: {
        TupleDesc attributes = lookup_rowtype_tupdesc_copy(type, -1);
        for (int i = 0; i < attributes->natts; i++)
            add_type(signature, TupleDescAttr(attributes, i)->atttypid);
        return;
    }
    case TYPTYPE_DOMAIN:
        return add_type(signature, getBaseType(type));
    case TYPTYPE_RANGE:
        return add_type(signature, get_range_subtype(type));
    case TYPTYPE_MULTIRANGE:
        return add_type(signature, get_multirange_range(type));
    default:
        return add_type(signature, get_element_type(type));
    }
}

void add_definition(Signature &signature, const Plan &plan) {
    const table::History &history = plan.history();
    signature.add(plan.hash, history.open_end.value_or(0), history.scale.type,
                  !history.column(table::Meta::is_deleted));
    signature.add_text(pg_get_timezone_name(history.scale.zone));
    signature.add_text(pg::join(history.layout.key));
    for (const table::Fit &fit : plan.target.evolution.fits) {
        add_type(signature, fit.source.type);
        signature.add(fit.stored.type, fit.stored.typmod, fit.stored.collation,
                      get_attnum(history.relid, fit.stored.name));
    }
    for (const char *name : history.layout.meta.names)
        signature.add(get_attnum(history.relid, name));
    for (const pg::Expression &entry : plan.tracked)
        signature.add(entry.column());
    if (plan.source.first_valid_from)
        signature.add(plan.source.first_valid_from->position);
    for (int column : plan.overwritable)
        signature.add(column, true);
}

void add_files(Signature &signature, const Plan &plan, const exec::HeapScan &source) {
    // Transaction ids mean nothing in another cluster.
    signature.add(GetSystemIdentifier(), GetWALInsertionTimeLine(), MyDatabaseId);
    for (const exec::HeapScan::Leaf &leaf : source.leaves()) {
        signature.add(RelationGetRelid(leaf.relation), pg::file_number(leaf.relation));
        signature.add_text(nodeToString(leaf.conditions));
        // A restart may have brought other collations, or other code behind an operator.
        if (leaf.conditions != NIL)
            signature.add(PgStartTime);
        for (int position : leaf.positions)
            signature.add(position);
    }
    ListCell *cell;
    foreach (cell, find_all_inheritors(plan.history().relid, NoLock, nullptr)) {
        Relation part = table_open(lfirst_oid(cell), AccessShareLock);
        signature.add(RelationGetRelid(part), pg::file_number(part));
        table_close(part, NoLock);
    }
}

// Counts open versions if there is a reader, and otherwise rows. Returns -1 at the first recent one.
int64 count_old_in(exec::Share &share, Recency recency, const store::Reader *versions) {
    int64 count = 0;
    share.scan([&](exec::Row &row, exec::RowId) {
        if (versions && !versions->is_open(row))
            return true;
        count = (versions ? recency.is_recent_version(row) : recency.is_recent_row(row)) ? -1 : count + 1;
        return count >= 0;
    });
    return count;
}

} // namespace

PARALLEL_WORKER(scd2_count_old) {
    exec::ScanWorker worker(segment, contents);
    const Plan plan = take_plan(worker.task);
    const store::Reader reader(plan.history(), plan.key(), plan.columns);
    const auto recency = worker.task.take<Recency>();
    worker.send(
        exec::bytes_of(count_old_in(worker.share, recency, worker.task.take<bool>() ? &reader : nullptr)));
    worker.finish();
}

uint64 definition_signature(const Plan &plan) {
    Signature signature;
    add_definition(signature, plan);
    return signature.value();
}

RecentRows::RecentRows(const Plan &plan, SourceRows &source, OpenVersions *open)
    : plan_(plan), source_(source), open_(open) {
    const exec::HeapScan *heap = source.rows().heap();
    if (!heap || !heap->is_repeatable() || !plan.history().adopted || RecoveryInProgress() ||
        !compares_alike_each_time(plan))
        return;
    Signature signature;
    add_definition(signature, plan);
    add_files(signature, plan, *heap);
    signature.add(plan.rules.is_log());
    signature_ = signature.value();

    uint64 next = U64FromFullTransactionId(ReadNextFullTransactionId());
    horizon_ = next - static_cast<TransactionId>(next - GetActiveSnapshot()->xmin);

    const bytea *stored = plan.target.memory.bookmark;
    if (!recent_rows_enabled || !open ||
        !(plan.rules.is_log() ? plan.has_events : open->rows.heap() != nullptr) || !stored ||
        VARSIZE(stored) != VARHDRSZ + sizeof(Bookmark))
        return;
    memcpy(&previous_, VARDATA(stored), sizeof(Bookmark));
    applies_ = previous_.signature == signature_ && next - previous_.horizon < PG_INT32_MAX;
    recency_ = {static_cast<TransactionId>(previous_.horizon), static_cast<uint32>(next - previous_.horizon),
                previous_.own_id};
}

std::optional<int64> RecentRows::count_old(exec::HeapScan &heap, const store::Reader *versions) const {
    std::optional<int64> total = 0;
    auto add = [&](int64 count) {
        return (total = total && count >= 0 ? std::optional(*total + count) : std::nullopt).has_value();
    };
    auto describe = [&](exec::Parcel &task) {
        put_plan(task, plan_);
        task.put(recency_);
        task.put(versions != nullptr);
    };
    const int workers = exec::run(
        heap, {workers_can_follow(plan_) ? "scd2_count_old" : nullptr, describe,
               [&](exec::Share &share) { add(count_old_in(share, recency_, versions)); },
               [&](std::string_view message) { return add(exec::items_in<int64>(message).front()); }, true});
    workers_ = std::max(workers_, workers);
    return total;
}

RecentRows::Finding RecentRows::read_headers() const {
    if (!applies_)
        return Finding::unusable;
    // A sample shows whether too much is recent, and usually whether anything is.
    constexpr int64 sample_size = 1 << 16;
    constexpr int64 sample_pages = 1 << 10; // for a filter that passes few rows
    exec::HeapScan &source = *source_.rows().heap();
    const int64 pages = source.block_count();
    const BlockNumber stride =
        std::clamp<int64>(std::max(previous_.source_count / sample_size, pages / sample_pages), 1, 64);
    const int64 limit = most_recent() / stride;
    int64 count = 0;
    int64 recent = 0;
    source.scan(
        [&](exec::Row &row, exec::RowId) {
            count++;
            return !recency_.is_recent_row(row) || ++recent <= limit;
        },
        stride);
    if (recent > limit)
        return Finding::unusable;
    return recent == 0 && (stride == 1 ? count : count_old(source, nullptr)) == previous_.source_count &&
                   count_old(*open_->rows.heap(), &open_->reader) == previous_.open_count
               ? Finding::none_changed
               : Finding::some_changed;
}

bytea *RecentRows::bookmark(int64 source_count, int64 open_count, int64 stale, TransactionId own_id) const {
    // A stale row was left alone without being equal.
    if (!signature_ || stale > 0)
        return nullptr;
    Bookmark next;
    memset(&next, 0, sizeof(next));
    next.signature = *signature_;
    next.horizon = horizon_;
    next.own_id = own_id;
    next.source_count = source_count;
    next.open_count = open_count;
    return reinterpret_cast<bytea *>(
        cstring_to_text_with_len(reinterpret_cast<const char *>(&next), sizeof(next)));
}

} // namespace scd2::snapshot
