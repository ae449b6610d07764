#include "admin/versions.h"

#include "pg/spi.h"
#include "pg/spool.h"
#include "table/shards.h"

#include <xxhash.h>

extern "C" {
#include "access/xact.h"
#include "utils/datum.h"
}

namespace scd2::admin {
namespace {

using table::Meta;

// What follows the key's parts in a row. A skim ends after the id.
enum Field { start_field, end_field, open_field, id_field, updated_at_field, tombstone_field, more_field };

// Ends after this are open. Only a table without a layout has any.
Timestamp far_future(const table::History &history) {
    if (history.adopted || history.open_end)
        return DT_NOEND;
    Interval year{0, 0, MONTHS_PER_YEAR};
    return history.scale.from_instant(DatumGetTimestampTz(DirectFunctionCall2(
        timestamptz_pl_interval, TimestampTzGetDatum(GetCurrentTransactionStartTimestamp()),
        IntervalPGetDatum(&year))));
}

NullableDatum copy_value(const TupleTableSlot *row, int column) {
    if (row->tts_isnull[column])
        return pg::null_value;
    Form_pg_attribute type = TupleDescAttr(row->tts_tupleDescriptor, column);
    return pg::present(datumCopy(row->tts_values[column], type->attbyval, type->attlen));
}

NullableDatum *copy_values(const TupleTableSlot *row, int first, int count) {
    auto *values = pg::allocate<NullableDatum>(count);
    for (int i = 0; i < count; i++)
        values[i] = copy_value(row, first + i);
    return values;
}

void fill(TupleTableSlot *row, const NullableDatum *values) {
    for (int i = 0; i < row->tts_nvalid; i++)
        pg::set(row, i, values[i]);
}

} // namespace

void KeySet::add(uint64 hash) {
    constexpr int64 bytes_per_key = 2;
    if (!filter_)
        filter_.emplace(std::min(most_ * bytes_per_key, maintenance_work_mem * int64{1024} / 4), context_);
    filter_->add(hash);
}

Versions::Versions(const table::History &history, const table::Key &key)
    : history(history), key(key), progress(history.sql), json_(key.to_json()),
      spelling_(pg::make_virtual_slot(pg::descriptor_of(key.values()))),
      start_type_(history.column(Meta::valid_from)->type), end_type_(history.column(Meta::valid_to)->type),
      far_future_(far_future(history)) {
    for (const pg::Column &part : key.values()) {
        TypeCacheEntry *type = lookup_type_cache(getBaseType(part.type), TYPECACHE_HASH_EXTENDED_PROC_FINFO);
        FmgrInfo *function = &type->hash_extended_proc_finfo;
        hashes_.push({type->typbyval && pg::equal_means_identical(part),
                      OidIsValid(function->fn_oid) ? function : nullptr, part.collation});
    }
}

uint64 Versions::hash(const TupleTableSlot *row) const {
    uint64 result = 0;
    for (int i = 0; i < hashes_.size(); i++) {
        const PartHash &part = hashes_[i];
        std::array<uint64, 2> value{row->tts_isnull[i], 0};
        if (!row->tts_isnull[i] && part.by_value)
            value[1] = row->tts_values[i];
        else if (!row->tts_isnull[i] && part.function)
            value[1] = DatumGetUInt64(
                FunctionCall2Coll(part.function, part.collation, row->tts_values[i], UInt64GetDatum(0)));
        result = XXH3_64bits_withSeed(value.data(), sizeof value, result);
    }
    return result;
}

bool Versions::hash_tells_keys_apart() const {
    return std::ranges::all_of(hashes_, [](const PartHash &part) { return part.by_value || part.function; });
}

const TupleTableSlot *Versions::key_of(const Version &version) const {
    fill(spelling_, version.key);
    return spelling_;
}

bool Versions::is_null(const TupleTableSlot *row) const {
    return std::all_of(row->tts_isnull, row->tts_isnull + key.size(), std::identity());
}

NullableDatum Versions::json(const TupleTableSlot *row) const {
    return json_(const_cast<TupleTableSlot *>(row));
}

const char *Versions::describe(const Period &period) const {
    return psprintf("[%s, %s)", period.dated ? history.scale.text(period.start) : "NULL",
                    period.open ? "open" : history.scale.text(period.end));
}

const char *Versions::select_sql(const pg::Strings &more) const {
    pg::Strings list = key.sql(history.relid, "t");
    list.append({history.meta_sql(Meta::valid_from, "t"), history.meta_sql(Meta::valid_to, "t"), "false",
                 history.meta_sql(Meta::scd_id, "t")});
    list.append(more);
    return psprintf("SELECT %s FROM %s t", pg::join(list), history.sql);
}

Period Versions::period_in(const TupleTableSlot *row) const {
    NullableDatum start = pg::get(row, key.size() + start_field);
    NullableDatum end = pg::get(row, key.size() + end_field);
    Period period{DT_NOBEGIN, DT_NOEND, !start.isnull, true};
    if (period.dated)
        period.start = history.scale.from(start.value, start_type_, "start");
    if (!end.isnull)
        if (Timestamp time = history.scale.from(end.value, end_type_, "end");
            history.real_end(time) && time <= far_future_) {
            period.end = time;
            period.open = false;
        }
    return period;
}

void Versions::skim(pg::Callback<void(const TupleTableSlot *, const Period &, NullableDatum)> handler) {
    progress.begin("reading versions");
    table::with_fixed_settings(history, [&] {
        pg::Select(select_sql({})).stream([&](TupleTableSlot *row) {
            progress.count_row();
            slot_getallattrs(row);
            handler(row, period_in(row), pg::get(row, key.size() + id_field));
        });
    });
}

Version Versions::copy_version(const TupleTableSlot *row, const Wanted &wanted) const {
    Version version{};
    auto sorted = [&](Field field) { return pg::number_in(pg::get(row, key.size() + field)); };
    version.period = {sorted(start_field).value_or(DT_NOBEGIN), sorted(end_field).value_or(DT_NOEND),
                      sorted(start_field).has_value(), pg::is_true(pg::get(row, key.size() + open_field))};
    version.id = copy_value(row, key.size() + id_field);
    if (NullableDatum time = pg::get(row, key.size() + updated_at_field); !time.isnull)
        version.updated_at =
            history.scale.from(time.value, history.column(Meta::updated_at)->type, "updated_at");
    version.tombstone = pg::is_true(pg::get(row, key.size() + tombstone_field));
    version.key = copy_values(row, 0, key.size());
    version.values = copy_values(row, key.size() + more_field, wanted.columns.size());
    if (wanted.addresses)
        version.address = Address::in(row, key.size() + more_field + wanted.columns.size());
    return version;
}

// In the sorter, a row has its period on the table's scale.
pg::Sorter *Versions::sort(const Wanted &wanted) {
    pg::Strings more{history.meta_sql(Meta::updated_at, "t"), history.is_tombstone_sql("t")};
    for (const pg::Column &column : wanted.columns)
        more.push(pg::column_sql("t", column.name));
    if (wanted.addresses)
        more.push(Address::select_sql(history, "t"));

    progress.begin("sorting versions");
    pg::Sorter *sorter = nullptr;
    table::with_fixed_settings(history, [&] {
        pg::Select select(select_sql(more));
        pg::Columns columns = pg::columns_of(select.columns());
        columns[key.size() + start_field].type = columns[key.size() + end_field].type = INT8OID;
        sorter = pg::make<pg::Sorter>(columns, key.size() + id_field, maintenance_work_mem / 2);
        select.stream([&](TupleTableSlot *row) {
            progress.count_row();
            slot_getsomeattrs(row, key.size());
            if (wanted.keys && !wanted.keys->may_hold(hash(row)))
                return;
            slot_getallattrs(row);
            TupleTableSlot *sorted = sorter->blank();
            for (int i = 0; i < columns.size(); i++)
                pg::set(sorted, i, pg::get(row, i));
            const Period period = period_in(row);
            pg::set(sorted, key.size() + start_field, {TimestampGetDatum(period.start), !period.dated});
            pg::set(sorted, key.size() + end_field, pg::nullable(period.end));
            pg::set(sorted, key.size() + open_field, pg::present(BoolGetDatum(period.open)));
            sorter->add(sorted);
        });
    });
    progress.begin("examining keys");
    sorter->start();
    return sorter;
}

void Versions::each_version(const Wanted &wanted,
                            pg::Callback<void(const TupleTableSlot *, const Version &, bool)> handler) {
    if (wanted.keys && wanted.keys->empty())
        return;
    pg::Sorter *sorter = sort(wanted);
    TupleTableSlot *own = pg::make_virtual_slot(pg::descriptor_of(key.values()));
    pg::Scratch scratch;
    while (sorter->current())
        scratch.use([&] {
            progress.count_row();
            const Version version = copy_version(sorter->current(), wanted);
            fill(own, version.key);
            sorter->advance();
            handler(own, version,
                    !sorter->current() || sorter->compare(own, sorter->current(), key.size()) != 0);
        });
    sorter->end();
}

void Versions::each_key(const Wanted &wanted,
                        pg::Callback<void(const TupleTableSlot *, std::span<Version>)> handler) {
    if (wanted.keys && wanted.keys->empty())
        return;
    pg::Sorter *sorter = sort(wanted);
    TupleTableSlot *first = pg::make_virtual_slot(pg::descriptor_of(key.values()));
    pg::Scratch scratch;
    while (sorter->current())
        scratch.use([&] {
            fill(first, copy_values(sorter->current(), 0, key.size()));
            pg::Vec<Version> versions;
            do {
                progress.count_row();
                versions.push(copy_version(sorter->current(), wanted));
                sorter->advance();
            } while (sorter->current() && sorter->compare(first, sorter->current(), key.size()) == 0);
            handler(first, std::span(versions.begin(), versions.end()));
        });
    sorter->end();
}

} // namespace scd2::admin
