#include "capture/omissions.h"

#include "snapshot/queries.h"
#include "store/budget.h"

namespace scd2::capture {
namespace {

using snapshot::Plan;

constexpr pg::Column flags_field{"flags", BYTEAOID};

pg::Columns joined(std::initializer_list<pg::Columns> lists) {
    pg::Columns all;
    for (const pg::Columns &list : lists)
        all.append(list);
    return all;
}

void read_exactly(BufFile *file, void *into, size_t size) {
    if (BufFileRead(file, into, size) != size)
        elog(ERROR, "a temporary file ends early");
}

void seek(BufFile *file, int number, off_t offset) {
    if (BufFileSeek(file, number, offset, SEEK_SET) != 0)
        elog(ERROR, "could not seek in a temporary file");
}

} // namespace

NullableDatum pack_flags(const bool *flags, int count) {
    return flags ? pg::present(PointerGetDatum(
                       cstring_to_text_with_len(reinterpret_cast<const char *>(flags), count)))
                 : pg::null_value;
}

const bool *flags_in(NullableDatum packed) {
    return packed.isnull ? nullptr : reinterpret_cast<const bool *>(pg::view_of(packed.value).data());
}

Precedents::Precedents(const Plan &plan, bool has_holes, bool versions_are_sound) : has_holes(has_holes) {
    const bool usable = !has_holes && versions_are_sound && plan.target.memory.definition == plan.hash;
    for (int column = 0; column < plan.columns.size(); column++) {
        const bool kept_up = plan.overwritable.contains(column) ||
                             std::ranges::any_of(plan.tracked, [&](const pg::Expression &entry) {
                                 return entry.column() == column;
                             });
        const bool added = column < plan.source.columns.size() && plan.target.evolution.fits[column].added;
        stored.push(!usable || added ? Trust::none : kept_up ? Trust::exact : Trust::outdated);
    }
}

PresentValues::PresentValues(const Plan &plan)
    : plan_(plan), key_size_(plan.key().size()),
      keys_(joined({store::key_fields(plan.key()), {flags_field}}), store::list_kilobytes()),
      rows_(joined({plan.key().sortable(), {flags_field}, plan.columns}), key_size_,
            store::list_kilobytes()) {}

void PresentValues::ask(pg::Values key, const bool *wanted) {
    const pg::Values row = keys_.blank();
    row.assign(key, key_size_);
    row.set(key_size_, pack_flags(wanted, plan_.columns.size()));
    keys_.add(keys_.blank());
}

void PresentValues::fetch(snapshot::SourceRows &source) {
    if (keys_.size() > 0)
        pg::with_fixed_settings([&] {
            pg::Strings outputs;
            pg::Strings matches;
            for (int column = 0; column < plan_.source.columns.size(); column++)
                outputs.push(psprintf("CASE get_byte(k.flags, %d) WHEN 1 THEN %s END", column,
                                      pg::column_sql("s", plan_.columns[column].name)));
            for (int extra = outputs.size(); extra < plan_.source.outputs.size(); extra++)
                outputs.push("NULL");
            for (int column : plan_.key().plain_columns()) {
                const pg::Column &part = plan_.columns[column];
                const char *given =
                    psprintf("%s::%s", pg::column_sql("s", part.name), pg::type_sql(part.type));
                matches.push(
                    plan_.key().equal_sql(matches.size(), given, psprintf("k.part%d", matches.size())));
            }
            keys_.expose("scd2_keys");
            pg::Select(psprintf("SELECT k.*, %s FROM scd2_keys AS k JOIN %s AS s ON %s", pg::join(outputs),
                                plan_.source.from_sql, pg::join(matches, " AND ")))
                .stream([&](TupleTableSlot *found) {
                    slot_getallattrs(found);
                    const int first = key_size_ + 1;
                    exec::Row given = exec::Row::of(pg::Values(found).from(first));
                    exec::Row &stored = source.converted(given);
                    pg::Values(rows_.blank()).assign(found, first);
                    for (int column = 0; column < plan_.source.columns.size(); column++)
                        pg::set(rows_.blank(), first + column, stored[column]);
                    rows_.add(rows_.blank());
                });
        });
    rows_.start();
}

void PresentValues::take(pg::Values key, pg::Callback<void(int, NullableDatum)> handler) {
    if (!rows_.current() || rows_.compare(rows_.current(), key, key_size_) != 0)
        return;
    const pg::Values row = rows_.take().from(key_size_);
    const bool *wanted = flags_in(row[0]);
    for (int column = 0; column < plan_.columns.size(); column++)
        if (wanted[column])
            handler(column, row[1 + column]);
}

void PresentValues::end() {
    keys_.end();
    rows_.end();
}

Moves::Moves(const Plan &plan, const Precedents &precedents)
    : plan_(plan), precedents_(precedents), hash_(plan.key().values()), old_keys_(plan.history(), plan.key()),
      fields_(pg::descriptor_of(joined({plan.columns, {flags_field}}))) {
    HASHCTL settings{};
    settings.keysize = sizeof(Entry::key);
    settings.entrysize = sizeof(Entry);
    settings.hcxt = CurrentMemoryContext;
    entries_ = hash_create("scd2 moves", 16, &settings, HASH_ELEM | HASH_BLOBS | HASH_CONTEXT);
}

Moves::Entry *Moves::find(pg::Values key, HASHACTION action) const {
    const XXH128_hash_t hash = hash_.wide(key);
    return static_cast<Entry *>(hash_search(entries_, &hash, action, nullptr));
}

bool Moves::defer(const Change &change) {
    if (!change.old_key || !change.omitted || precedents_.has_holes || !hash_.tells_keys_apart())
        return false;
    // Beyond the budget, an old key is not followed, and the source has to supply the value.
    const int64 most = maintenance_work_mem * int64{1024} / 4 / int64{2 * sizeof(Entry)};
    if (!find(change.old_key) && hash_get_num_entries(entries_) < most) {
        find(change.old_key, HASH_ENTER)->present = false;
        old_keys_.add(change.old_key);
    }
    deferred_++;
    return true;
}

void Moves::remember(Entry &entry, pg::Values row, const bool *unknown) {
    const int width = plan_.columns.size();
    const pg::Values fields = pg::Values::allocate(width + 1);
    fields.assign(row, width);
    fields.set(width, pack_flags(unknown, width));
    HeapTuple tuple = heap_form_tuple(fields_, fields.datums, fields.nulls);
    seek(rows_, end_.file, end_.offset);
    entry = {entry.key, true, end_.file, end_.offset};
    BufFileWrite(rows_, &tuple->t_len, sizeof(tuple->t_len));
    BufFileWrite(rows_, tuple->t_data, tuple->t_len);
    BufFileTell(rows_, &end_.file, &end_.offset);
}

void Moves::fill_in(Change &change, const Entry *from) const {
    if (!change.omitted || !from || !from->present)
        return;
    const int width = plan_.columns.size();
    uint32 length = 0;
    seek(rows_, from->file, from->offset);
    read_exactly(rows_, &length, sizeof(length));
    HeapTupleData tuple = exec::tuple_in(palloc(length), length);
    read_exactly(rows_, tuple.t_data, length);
    const pg::Values earlier = pg::Values::allocate(width + 1);
    heap_deform_tuple(&tuple, fields_, earlier.datums, earlier.nulls);

    const bool *unknown = flags_in(earlier[width]);
    bool *left = pg::allocate<bool>(width);
    for (int column = 0; column < width; column++)
        if (change.omitted[column]) {
            left[column] = unknown && unknown[column];
            change.row.set(column, earlier[column]);
        }
    change.omitted = std::any_of(left, left + width, std::identity()) ? left : nullptr;
}

void Moves::resolve(Changes &changes, pg::Callback<void(const Change &)> handler) {
    if (deferred_ > 0) {
        rows_ = BufFileCreateTemp(false);
        const pg::Vec<bool> inexact =
            precedents_.stored.map([](Trust trust) { return trust != Trust::exact; });
        old_keys_.read({evolved_table_sql(plan_), plan_.columns, store::KeyList::open},
                       [&](const store::Version &version) {
                           if (Entry *entry = find(version.key); entry && !version.tombstone)
                               remember(*entry, version.values, inexact.begin());
                       });
        changes.each([&](Change change) {
            Entry *own = find(change.key);
            const bool was_deferred = change.old_key && change.omitted;
            if (change.old_key || change.kind == Change::update)
                fill_in(change, change.old_key ? find(change.old_key) : own);
            if (own && change.kind == Change::removal)
                own->present = false;
            else if (own)
                remember(*own, change.row, change.omitted);
            if (was_deferred)
                handler(change);
        });
        BufFileClose(rows_);
    }
    hash_destroy(entries_);
}

} // namespace scd2::capture
