#include "admin/new_key.h"

#include "admin/call.h"
#include "pg/errors.h"
#include "pg/spi.h"
#include "pg/transaction.h"
#include "table/adopt.h"
#include "table/cluster.h"
#include "table/evolve.h"
#include "table/key_reader.h"

extern "C" {
#include "catalog/namespace.h"
}

namespace scd2::admin {
namespace {

constexpr const char *fill_hint = "Give fill_from, a table or query that has the columns of both keys.";

pg::Columns columns_new_to(const table::Key &key, const table::Key &old_key) {
    pg::Columns columns;
    for (const pg::Column &column : key.inputs())
        if (pg::find_column(old_key.inputs(), column.name) < 0)
            columns.push(column);
    return columns;
}

// The source's rows in order of the table's present key, each with the values of `filled`.
exec::Sorter read_source(const table::History &history, const char *from, const pg::Columns &filled) {
    const table::Key key = history.key();
    pg::Columns columns = key.inputs();
    columns.append(filled);
    const pg::Strings list = columns.map([](const pg::Column &column) -> const char * {
        return psprintf("%s::%s", quote_identifier(column.name), pg::type_sql(column.type));
    });
    pg::Columns sorted = key.values();
    sorted.append(filled);
    exec::Sorter rows(sorted, key.size(), maintenance_work_mem / 4);
    table::KeyReader key_of(key, columns);
    table::cluster().portably(history, [&] {
        pg::Select(psprintf("SELECT %s FROM %s", pg::join(list), from)).stream([&](TupleTableSlot *slot) {
            slot_getallattrs(slot);
            exec::Row row;
            row.point_at(slot->tts_values, slot->tts_isnull);
            const pg::Values sorted_row = rows.blank();
            sorted_row.assign(key_of(row), key.size());
            sorted_row.from(key.size())
                .assign(pg::Values(slot).from(columns.size() - filled.size()), filled.size());
            rows.add(rows.blank());
        });
    });
    rows.start();
    return rows;
}

// Finds each key's values among the sorted rows. Keys must come in order.
class Matcher {
public:
    Matcher(const table::Key &key, const pg::Columns &filled, exec::Sorter rows)
        : key_(key), equalities_(filled.map([](const pg::Column &column) { return pg::Equality(column); })),
          rows_(rows),
          match_(MakeSingleTupleTableSlot(rows.blank()->tts_tupleDescriptor, &TTSOpsMinimalTuple)) {}

    // Null if no row has the key.
    const TupleTableSlot *find(pg::Values key) {
        if (!TTS_EMPTY(match_) && rows_.compare(match_, key, key_.size()) == 0)
            return match_;
        ExecClearTuple(match_);
        for (int order; rows_.current() && (order = rows_.compare(rows_.current(), key, key_.size())) <= 0;
             rows_.advance()) {
            CHECK_FOR_INTERRUPTS();
            if (order < 0)
                continue;
            if (TTS_EMPTY(match_))
                slot_getallattrs(ExecCopySlot(match_, rows_.current()));
            for (int i = 0, field = key_.size(); i < equalities_.size(); i++, field++)
                if (!equalities_[i](pg::get(match_, field), pg::get(rows_.current(), field)))
                    ereport(ERROR, errcode(ERRCODE_UNIQUE_VIOLATION),
                            errmsg("fill_from has several new keys for key %s", key_.describe(key)),
                            errhint("Give a query with only the row that the stored versions belong to."));
        }
        return TTS_EMPTY(match_) ? nullptr : match_;
    }

    void end() { rows_.end(); }

private:
    const table::Key &key_;
    pg::Vec<pg::Equality> equalities_;
    exec::Sorter rows_;
    TupleTableSlot *match_;
};

int64 fill(const table::History &history, const char *from, const pg::Columns &filled) {
    const table::Key key = history.key();
    Matcher source(key, filled, read_source(history, from, filled));
    store::Edits edits(history, key, {filled}, store::Edits::Shards::locked, false);
    int64 keyless = 0;
    const char *example = nullptr;
    MemoryContext context = CurrentMemoryContext;
    store::Scan versions(history, key);
    versions.each_version({.addresses = true, .columns = filled}, [&](const Version &version, bool) {
        if (std::none_of(version.values.nulls, version.values.nulls + filled.size(), std::identity()))
            return;
        const TupleTableSlot *match = source.find(version.key);
        if (!match) {
            if (keyless++ == 0)
                example = MemoryContextStrdup(context, key.describe(version.key));
            return;
        }
        for (int i = 0; i < filled.size(); i++)
            if (version.values[i].isnull)
                version.values.set(i, pg::get(match, key.size() + i));
        edits.change(version, {.values = version.values});
    });
    source.end();
    if (keyless > 0)
        ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                errmsg_plural("%lld version of %s would be left without the new key",
                              "%lld versions of %s would be left without the new key", keyless,
                              static_cast<long long>(keyless), history.sql),
                errdetail("fill_from has no row for key %s.", example),
                errhint("Give a query that also has a row for each key that was deleted."));
    store::apply(edits, versions.progress);
    edits.end();
    return edits.changed;
}

} // namespace

table::Key parse_stored_key(const table::History &history, const char *list) {
    const bool has_rows = table::has_rows(history);
    table::Key key;
    pg::rewording([&] { key = table::Key::parse(list, history.columns(), "t"); },
                  [&](ErrorData &error) {
                      if (error.sqlerrcode != ERRCODE_UNDEFINED_COLUMN || !has_rows)
                          return;
                      error.sqlerrcode = ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE;
                      error.detail = std::exchange(error.hint, pstrdup(fill_hint));
                  });
    const pg::Columns added = columns_new_to(key, history.key());
    for (const pg::Column &column : added)
        if (has_rows && !table::has_values(history.sql, column.name))
            ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                    errmsg("key column \"%s\" is NULL throughout %s", column.name, history.sql),
                    errhint("%s", fill_hint));
    return key;
}

int64 fill_key_columns(table::History &history, const char *list, const char *source, pg::Strings &changes) {
    const RangeVar *name = pg::parse_relation_name(source, "fill_from");
    const char *from =
        psprintf("%s AS t", name ? pg::relation_sql(RangeVarGetRelid(name, AccessShareLock, false))
                                 : pg::parse_query(source, "fill_from").sql);
    const pg::Columns given = pg::columns_of(pg::Select(psprintf("SELECT * FROM %s", from)).columns());
    pg::Columns known = history.columns();
    for (const pg::Column &column : given)
        if (pg::find_column(known, column.name) < 0 && !history.layout.meta.contains(column.name))
            known.push(column);

    // Both keys' columns are made to fit the source, as a run would, so that no value is cut.
    const table::Key old_key = history.key();
    pg::Columns needed = old_key.inputs();
    const pg::Columns added = columns_new_to(table::Key::parse(list, known, "t"), old_key);
    needed.append(added);
    const table::Evolution evolution =
        table::plan_evolution(history, needed.map([&](const pg::Column &column) {
            const int position = pg::find_column(given, column.name);
            if (position < 0)
                pg::refuse_unknown_column(given, column.name, "fill_from");
            return given[position];
        }),
                              {});
    for (const table::Fit &fit : evolution.fits)
        if (fit.blockers)
            ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
                    errmsg("column \"%s\" of %s is too narrow for fill_from", fit.stored.name, history.sql),
                    errdetail("These depend on its type: %s.", fit.blockers),
                    errhint("%s", table::blockers_hint));
    if (!evolution.alterations.empty()) {
        table::evolve(history, old_key, evolution);
        changes.append(evolution.changes);
        history = table::History::describe(history.relid);
    }

    int64 changed = 0;
    const pg::Columns filled = columns_new_to(table::Key::parse(list, history.columns(), "t"), old_key);
    if (!filled.empty())
        pg::with_new_snapshot([&] { changed = fill(history, from, filled); });
    return changed;
}

} // namespace scd2::admin
