#include "lookup/timeline.h"

#include "lookup/period.h"

namespace scd2::lookup {
namespace {

using table::Meta;

// The query's columns after the key's parts.
enum QueryColumn { start_output, end_output, row_output };

} // namespace

Datum Change::kind() const {
    return CStringGetTextDatum(!before ? "insert" : after ? "update" : "delete");
}

List *key_trees(const Source &source) {
    List *trees = NIL;
    for (Node *tree : source.key().trees(source.history.relid))
        trees = lappend(trees, tree);
    return trees;
}

const char *versions_sql(const Source &source, const char *condition, Order order) {
    pg::Strings key;
    pg::Strings positions;
    for (int part = 1; part <= source.key().size(); part++) {
        key.push(psprintf("$%d", part));
        positions.push(psprintf("%d", part));
    }
    positions.push(psprintf("%d", key.size() + 1));
    return pg::fill(R"(
        SELECT * FROM (
            SELECT {key}, {start}, {end}, {row} FROM {table} AS t WHERE ({condition}) AND {live} {fence}
        ) AS versions ORDER BY {key_and_start})",
                    {{"key", pg::join(key)},
                     {"start", source.history.meta_sql(Meta::valid_from, "t")},
                     {"end", source.history.meta_sql(Meta::valid_to, "t")},
                     {"row", source.row_sql()},
                     {"table", source.history.sql},
                     {"condition", condition},
                     {"live", is_live_sql(source)},
                     {"fence", order == Order::by_sorting && !source.history.distribution ? "OFFSET 0" : ""},
                     {"key_and_start", pg::join(positions)}});
}

Timeline::Timeline(const Source &source)
    : source_(source), columns_(source.history.columns()),
      row_type_(lookup_rowtype_tupdesc_copy(get_rel_type_id(source.history.relid), -1)),
      end_type_(source.history.column(Meta::valid_to)->type),
      key_(pg::make_virtual_slot(pg::descriptor_of(source.key().values()))) {
    for (const pg::Column &column : columns_)
        compared_.push({get_attnum(source.history.relid, column.name) - 1, pg::Equality(column)});
    pg::Columns parts = source.key().values();
    for (int i = 0; i < parts.size(); i++) {
        key_equality_.push(pg::Equality(parts[i]));
        key_to_json_.push({parts, i});
    }
    for (int turn : {0, 1}) {
        versions_[turn].values = pg::allocate<Datum>(row_type_->natts);
        versions_[turn].nulls = pg::allocate<bool>(row_type_->natts);
        initStringInfo(&bytes_[turn]);
    }
}

void Timeline::add(TupleTableSlot *row, Step step) {
    slot_getallattrs(row);
    const Version *next = hold(row);
    // dbt can leave empty periods. Skipping them here spares the scan a test of every row.
    if (next->end && *next->end <= next->start)
        return;
    if (previous_ && !has_same_key(row))
        finish(step);
    if (!previous_)
        start_key(row);
    step(std::exchange(previous_, next), next);
}

void Timeline::finish(Step step) {
    if (previous_)
        step(std::exchange(previous_, nullptr), nullptr);
}

Datum Timeline::key() {
    if (!key_json_) {
        JsonObject object;
        for (int i = 0; i < key_to_json_.size(); i++)
            object.add(source_.key().parts[i].value.name, key_to_json_[i](key_));
        Datum json = object.finish();
        MemoryContext outer = MemoryContextSwitchTo(key_->tts_mcxt);
        key_json_ = PointerGetDatum(PG_DETOAST_DATUM_COPY(json));
        MemoryContextSwitchTo(outer);
    }
    return key_json_;
}

bool Timeline::has_same_key(const TupleTableSlot *row) const {
    for (int i = 0; i < key_equality_.size(); i++)
        if (!key_equality_[i](pg::get(key_, i), pg::get(row, i)))
            return false;
    return true;
}

void Timeline::start_key(const TupleTableSlot *row) {
    if (key_json_)
        pfree(DatumGetPointer(std::exchange(key_json_, 0)));
    ExecClearTuple(key_);
    for (int i = 0; i < key_equality_.size(); i++)
        pg::set(key_, i, pg::get(row, i));
    ExecMaterializeSlot(ExecStoreVirtualTuple(key_));
}

const Version *Timeline::hold(const TupleTableSlot *row) {
    auto output = [&](QueryColumn column) { return pg::get(row, key_equality_.size() + column); };
    int turn = previous_ == versions_.data() ? 1 : 0;
    Version &version = versions_[turn];

    version.start = DatumGetTimestamp(output(start_output).value);
    version.end.reset();
    if (NullableDatum end = output(end_output); !end.isnull)
        version.end = source_.history.scale.from(end.value, end_type_, "time");
    if (version.end == source_.history.open_end)
        version.end.reset();

    HeapTupleData tuple{};
    version.row = copy_row(&bytes_[turn], output(row_output).value);
    tuple.t_data = DatumGetHeapTupleHeader(version.row);
    tuple.t_len = HeapTupleHeaderGetDatumLength(tuple.t_data);
    heap_deform_tuple(&tuple, row_type_, version.values, version.nulls);
    return &version;
}

} // namespace scd2::lookup
