#include "snapshot/find/recent_rows.h"

#include "pg/compat.h"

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

} // namespace

uint64 definition_signature(const Plan &plan) {
    Signature signature;
    add_definition(signature, plan);
    return signature.value();
}

RecentRows::RecentRows(const Plan &plan, SourceRows &source, OpenVersions *open)
    : source_(source), open_(open) {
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
    recent_span_ = next - previous_.horizon;
}

RecentRows::Finding RecentRows::read_headers() const {
    if (!applies_)
        return Finding::unusable;
    int64 count = 0;
    int64 recent = 0;
    auto count_source = [&](BlockNumber stride, int64 limit) {
        count = 0;
        source_.rows().heap()->scan(
            [&](exec::Row &row, exec::RowId) {
                count++;
                return !is_recent_row(row) || ++recent <= limit;
            },
            stride);
    };
    // A sample shows whether too much is recent, and usually whether anything is.
    constexpr int64 sample_size = 1 << 16;
    constexpr int64 sample_pages = 1 << 10; // for a filter that passes few rows
    const int64 pages = source_.rows().heap()->block_count();
    const BlockNumber stride =
        std::clamp<int64>(std::max(previous_.source_count / sample_size, pages / sample_pages), 1, 64);
    count_source(stride, most_recent() / stride);
    if (recent > most_recent() / stride)
        return Finding::unusable;
    if (recent == 0 && stride > 1)
        count_source(1, 0);
    if (recent > 0 || count != previous_.source_count)
        return Finding::some_changed;

    count = 0;
    open_->rows.heap()->scan([&](exec::Row &row, exec::RowId) {
        if (open_->reader.is_open(row)) {
            count++;
            recent += is_recent_version(row);
        }
        return recent == 0;
    });
    return recent == 0 && count == previous_.open_count ? Finding::none_changed : Finding::some_changed;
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
