// scd2_since(): what a copy of the table needs in order to catch up.
#include "runlog/since.h"
#include "admin/call.h"
#include "exec/rows.h"
#include "table/cluster.h"
#include "table/extension.h"
#include "table/lock.h"

namespace scd2::admin {
namespace {

using table::Meta;

class Since {
public:
    Since(const table::History &history, Oid row_type, const runlog::WrittenIds &ids, pg::ResultRows &result)
        : history_(history), ids_(ids), result_(result), type_(lookup_rowtype_tupdesc_copy(row_type, -1)),
          row_(pg::Values::allocate(type_->natts)), answered_(pg::allocate<bool>(ids.removed.size())),
          positions_(history.all_columns.map(
              [&](const pg::Column &column) { return get_attnum(history.relid, column.name) - 1; })) {}

    void add_stored() {
        const int id_column = pg::find_column(history_.all_columns, history_.layout.meta[Meta::scd_id]);
        table::cluster().with_fixed_settings(history_, [&] {
            exec::Rows rows =
                exec::Rows::of(pg::Select(psprintf("SELECT * FROM %s", history_.sql)), work_mem);
            rows.scan([&](exec::Row &row) {
                const NullableDatum id = row[id_column];
                if (!ids_.all &&
                    (id.isnull || !std::ranges::binary_search(
                                      ids_.hashes, runlog::UndoRecord::hash_id(pg::view_of(id.value)))))
                    return;
                answer(id);
                clear();
                for (int i = 0; i < positions_.size(); i++)
                    row_.set(positions_[i], row[i]);
                add(false);
            });
            rows.end();
        });
    }

    // With the values that were kept for an undo, or else with the id alone.
    void add_removed(int64 run_id) {
        const pg::Columns columns = history_.columns();
        if (!ids_.removed.empty())
            runlog::each_kept_version(
                history_, columns, run_id + 1, PG_INT64_MAX, [&](const runlog::KeptVersion &kept) {
                    const Version &version = kept.version;
                    if (kept.entry.flag == runlog::removed_gap || !answer(version.id))
                        return;
                    clear();
                    for (int i = 0; i < columns.size(); i++)
                        set(columns[i].name, version.values[i]);
                    set(Meta::scd_id, version.id);
                    set(Meta::updated_at, pg::nullable(version.updated_at));
                    set(Meta::valid_from, pg::nullable(version.period.start));
                    set(Meta::valid_to,
                        pg::nullable(version.period.open ? history_.open_end : version.period.end));
                    if (history_.column(Meta::is_deleted))
                        set(Meta::is_deleted, pg::text_value(version.tombstone ? "True" : "False"));
                    add(true);
                });
        pg::Scratch scratch;
        for (int i = 0; i < ids_.removed.size(); i++)
            if (!answered_[i])
                scratch.use([&] {
                    clear();
                    set(Meta::scd_id, pg::text_value(ids_.removed[i]));
                    add(true);
                });
    }

private:
    // Returns whether the id is a removed one that has not been dealt with.
    bool answer(NullableDatum id) {
        const auto found = pg::equal_span(ids_.removed, id.isnull ? "" : pg::view_of(id.value),
                                          [](const char *text) { return std::string_view(text); });
        return !found.empty() && !std::exchange(answered_[found.data() - ids_.removed.begin()], true);
    }

    void clear() { std::fill_n(row_.nulls, type_->natts, true); }
    void set(const char *column, NullableDatum value) {
        row_.set(positions_[pg::find_column(history_.all_columns, column)], value);
    }
    void set(Meta meta, NullableDatum value) { set(history_.layout.meta[meta], value); }
    void add(bool removed) {
        result_.add({pg::present(BoolGetDatum(removed)),
                     pg::present(HeapTupleGetDatum(heap_form_tuple(type_, row_.datums, row_.nulls)))});
    }

    const table::History &history_;
    const runlog::WrittenIds &ids_;
    pg::ResultRows &result_;
    TupleDesc type_;
    pg::Values row_;
    bool *answered_;
    pg::Vec<int> positions_;
};

void since(Oid row_type, std::optional<int64> run_id, pg::ResultRows &result) {
    const Oid relid = get_typ_typrelid(row_type);
    if (!OidIsValid(relid))
        ereport(ERROR, errcode(ERRCODE_WRONG_OBJECT_TYPE),
                errmsg("%s is not the row type of a history table", format_type_be(row_type)),
                errhint("Name the table as in scd2_since(NULL::snapshots.orders, 7)."));
    table::lock_for_writing(relid, ACL_NO_RIGHTS);
    const table::History history = table::History::describe(relid);
    check_may_read_all(history);
    check_adopted(history);
    const runlog::WrittenIds ids =
        run_id > 0 ? runlog::WrittenIds::after(history, *run_id) : runlog::WrittenIds{true};
    Since since(history, row_type, ids, result);
    if (ids.all || !ids.hashes.empty())
        since.add_stored();
    since.add_removed(run_id.value_or(0));
}

} // namespace
} // namespace scd2::admin

SQL_FUNCTION(scd2_since) {
    using namespace scd2;
    table::Extension::current();
    pg::ResultRows result(fcinfo);
    pg::with_spi([&] {
        admin::since(get_fn_expr_argtype(fcinfo->flinfo, 0), pg::number_in(fcinfo->args[1]), result);
    });
    return 0;
}
