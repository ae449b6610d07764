#include "store/scan.h"

#include "exec/rows.h"
#include "table/cluster.h"

namespace scd2::store {

Scan::Scan(const table::History &history, const table::Key &key)
    : history(history), key(key), hash(key.values()), progress(history.sql) {}

void Scan::read(Reader &reader, const char *table, bool addresses,
                pg::Callback<void(exec::Row &, const Address &)> handler) {
    table::cluster().with_fixed_settings(history, [&] {
        const char *address =
            addresses ? psprintf(", %s, t.ctid", table::cluster().partition_sql(history)) : "";
        exec::HeapScan *heap = reader.heap(table);
        exec::Rows rows = heap ? exec::Rows(heap)
                               : exec::Rows(pg::Select(psprintf("SELECT %s%s FROM %s AS t", reader.list_sql(),
                                                                address, table)),
                                            work_mem);
        rows.scan([&](exec::Row &row) {
            progress.count_row();
            handler(row, addresses ? reader.address(row, heap, heap ? rows.keep() : 0) : Address{});
        });
        rows.end();
    });
}

void Scan::skim(pg::Callback<void(pg::Values, const Period &, NullableDatum)> handler) {
    progress.begin("reading versions");
    Reader reader(history, key, key.inputs());
    read(reader, history.sql, false, [&](exec::Row &row, const Address &) {
        const Period period = reader.period(row);
        handler(reader.key(row), period, reader.id(row));
    });
}

VersionSort Scan::sort(const Wanted &wanted) {
    VersionSort versions(wanted.in_key_order ? key.values() : key.sortable(), wanted.columns,
                         maintenance_work_mem / 2);
    if (wanted.more)
        (*wanted.more)(versions);
    if (wanted.keys && wanted.keys->empty())
        return versions;
    progress.begin("sorting versions");
    Reader reader(history, key, key.inputs(wanted.columns));
    read(reader, wanted.table ? wanted.table : history.sql, wanted.addresses,
         [&](exec::Row &row, const Address &address) {
             if (wanted.keys && !wanted.keys->may_hold(hash(reader.key(row))))
                 return;
             Version version = reader.read(row);
             version.address = address;
             versions.add(version);
         });
    return versions;
}

void Scan::in_order(const Wanted &wanted, pg::Callback<void(VersionSort &)> take_some) {
    VersionSort versions = sort(wanted);
    progress.begin("examining keys");
    pg::Scratch scratch;
    for (versions.start(); !versions.at_end();)
        scratch.use([&] { take_some(versions); });
    versions.end();
}

void Scan::each_version(const Wanted &wanted, pg::Callback<void(const Version &, bool)> handler) {
    in_order(wanted, [&](VersionSort &versions) {
        progress.count_row();
        const Version version = versions.take();
        handler(version, versions.compare(version.key) != 0);
    });
}

void Scan::each_key(const Wanted &wanted, pg::Callback<void(const pg::Vec<Version> &)> handler) {
    in_order(wanted, [&](VersionSort &versions) {
        progress.count_row();
        handler(versions.take_key());
    });
}

} // namespace scd2::store
