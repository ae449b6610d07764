#include "lookup/timeline.h"

#include "lookup/period.h"

extern "C" {
#include "catalog/pg_collation.h"
#include "nodes/makefuncs.h"
#include "utils/fmgroids.h"
}

namespace scd2::lookup {
namespace {

using table::Meta;

// The query's columns after the key's parts.
enum QueryColumn { start_output, end_output, row_output };

pg::Evaluator json_object_of(const pg::Columns &parts) {
    List *arguments = NIL;
    for (int i = 0; i < parts.size(); i++) {
        Datum name = CStringGetTextDatum(parts[i].name);
        arguments = lappend(arguments, makeConst(TEXTOID, -1, DEFAULT_COLLATION_OID, -1, name, false, false));
        arguments = lappend(arguments, pg::column_expression(parts, i).tree);
    }
    FuncExpr *call = makeFuncExpr(F_JSONB_BUILD_OBJECT_ANY, JSONBOID, arguments, InvalidOid, InvalidOid,
                                  COERCE_EXPLICIT_CALL);
    return pg::Evaluator(&call->xpr);
}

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

const char *versions_sql(const Source &source, const char *condition) {
    pg::Strings key;
    for (int part = 1; part <= source.key().size(); part++)
        key.push(psprintf("$%d", part));
    return pg::fill(R"(
        SELECT {key}, {start}, {end}, {row} FROM {table} AS t
        WHERE ({condition}) AND {live}
        ORDER BY {key}, {start})",
                    {{"key", pg::join(key)},
                     {"start", source.history.meta_sql(Meta::valid_from, "t")},
                     {"end", source.history.meta_sql(Meta::valid_to, "t")},
                     {"row", source.row_sql()},
                     {"table", source.history.sql},
                     {"condition", condition},
                     {"live", is_live_sql(source)}});
}

Timeline::Timeline(const Source &source)
    : source_(source), columns_(source.history.columns()),
      row_type_(lookup_rowtype_tupdesc_copy(get_rel_type_id(source.history.relid), -1)),
      end_type_(source.history.column(Meta::valid_to)->type),
      key_(pg::make_virtual_slot(pg::descriptor_of(source.key().values()))),
      key_to_json_(json_object_of(source.key().values())) {
    for (const pg::Column &column : columns_)
        compared_.push({get_attnum(source.history.relid, column.name) - 1, pg::Equality(column)});
    for (const pg::Column &part : source.key().values())
        key_equality_.push(pg::Equality(part));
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
        Datum json = key_to_json_(key_).value;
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
