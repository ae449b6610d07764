#include "store/version_sort.h"

namespace scd2::store {
namespace {

pg::Columns fields_of(const pg::Columns &key_parts, const pg::Columns &columns) {
    pg::Columns fields;
    fields.append(key_parts);
    for (Oid type : {INT8OID, INT8OID, BOOLOID, INT8OID, BOOLOID, BOOLOID, TEXTOID, OIDOID, TIDOID})
        fields.push({"field", type});
    fields.append(columns);
    return fields;
}

} // namespace

VersionSort::VersionSort(const pg::Columns &key_parts, const pg::Columns &columns, int kilobytes)
    : key_size_(key_parts.size()), column_count_(columns.size()),
      sorter_(fields_of(key_parts, columns), key_size_ + updated_at_field, kilobytes) {
    sorter_.deform_only(key_size_ + id_field);
}

void VersionSort::add(const Version &version, bool flag) {
    const pg::Values row = sorter_.blank();
    const pg::Values fields = row.from(key_size_);
    row.assign(version.key, key_size_);
    fields.set(start_field, {Int64GetDatum(version.period.start), !version.period.dated});
    fields.set(end_field, pg::nullable(version.period.end));
    fields.set(open_field, pg::present(BoolGetDatum(version.period.open)));
    fields.set(updated_at_field, pg::nullable(version.updated_at));
    fields.set(tombstone_field, pg::present(BoolGetDatum(version.tombstone)));
    fields.set(flag_field, pg::present(BoolGetDatum(flag)));
    fields.set(id_field, version.id);
    version.address.put(fields.from(address_field));
    fields.from(values_field).assign(version.values, column_count_);
    sorter_.add(sorter_.blank());
}

Version VersionSort::summary_in(pg::Values row) const {
    const pg::Values fields = row.from(key_size_);
    Version version;
    version.period = {pg::number_in(fields[start_field]).value_or(rules::minus_infinity),
                      DatumGetInt64(fields[end_field].value), !fields[start_field].isnull,
                      pg::is_true(fields[open_field])};
    version.updated_at = pg::number_in(fields[updated_at_field]);
    version.tombstone = pg::is_true(fields[tombstone_field]);
    version.key = row;
    return version;
}

bool VersionSort::skip_to(pg::Values key) {
    int order;
    for (; (order = compare(key)) < 0; skip())
        CHECK_FOR_INTERRUPTS();
    return order == 0;
}

Version VersionSort::take() {
    Version version = summary_in(sorter_.take());
    const pg::Values fields = version.key.from(key_size_);
    version.id = fields[id_field];
    version.address = Address::in(fields.from(address_field));
    version.values = fields.from(values_field);
    return version;
}

pg::Vec<Version> VersionSort::take_key() {
    pg::Vec<Version> versions;
    do {
        CHECK_FOR_INTERRUPTS();
        versions.push(take());
    } while (compare(versions[0].key) == 0);
    return versions;
}

} // namespace scd2::store
