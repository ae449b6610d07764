#include "store/reader.h"

extern "C" {
#include "access/xact.h"
}

namespace scd2::store {
namespace {

// Where nothing says how open versions end, an end over a year from now is taken for that.
Time last_real_end(const table::History &history) {
    if (history.adopted || history.open_end)
        return rules::infinity;
    Interval year{0, 0, MONTHS_PER_YEAR};
    return history.scale.from_instant(DatumGetTimestampTz(DirectFunctionCall2(
        timestamptz_pl_interval, TimestampTzGetDatum(GetCurrentTransactionStartTimestamp()),
        IntervalPGetDatum(&year))));
}

} // namespace

Reader::Reader(const table::History &history, const table::Key &key, const pg::Columns &columns)
    : history_(history), key_(key, columns), names_(pg::names_of(columns)),
      values_(pg::Values::allocate(columns.size())), first_meta_(columns.size()),
      last_real_end_(last_real_end(history)), has_open_ends_(history.open_end || !history.adopted),
      has_tombstones_(history.column(Meta::is_deleted)) {
    for (Meta meta : table::all_meta)
        if (const pg::Column *column = history.column(meta)) {
            names_.push(column->name);
            types_[static_cast<int>(meta)] = column->type;
        }
}

exec::HeapScan *Reader::heap(const char *table) const {
    if (history_.distribution)
        return nullptr;
    return exec::HeapScan::of(pg::Select(psprintf("SELECT %s FROM %s AS t", list_sql(), table)).plan());
}

bool Reader::says_deleted(exec::Row &row) const {
    NullableDatum flag = row[position(Meta::is_deleted)];
    return !flag.isnull && pg::view_of(flag.value) == "True";
}

Period Reader::period(exec::Row &row) const {
    const std::optional<Time> end = time(row, Meta::valid_to);
    const std::optional<Time> start = time(row, Meta::valid_from);
    const bool open = !end || is_open_end(*end);
    return {start.value_or(rules::minus_infinity), open ? rules::infinity : *end, start.has_value(), open};
}

Version Reader::read(exec::Row &row) {
    const bool tombstone = is_tombstone(row);
    Version version{period(row), updated_at(row), tombstone, id(row), {}, key_(row), values_};
    for (int column = 0; column < first_meta_; column++)
        values_.set(column, row[column]);
    return version;
}

Version Reader::read(TupleTableSlot *slot, bool with_address) {
    exec::Row row = exec::Row::of(slot);
    Version version = read(row);
    if (with_address)
        version.address = address(row, nullptr, 0);
    return version;
}

Address Reader::address(exec::Row &row, const exec::HeapScan *heap, exec::RowId id) const {
    if (heap)
        return {heap->table_of(id), exec::HeapScan::tid_of(id)};
    std::array fields{row[names_.size()].value, row[names_.size() + 1].value};
    return Address::in({fields.data(), nullptr});
}

} // namespace scd2::store
