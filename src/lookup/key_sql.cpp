#include "lookup/key_sql.h"

#include "table/key_reader.h"

namespace scd2::lookup {
namespace {

struct PartReader {

    const Table &target;
    const table::Key &key;
    exec::Row view;
    table::KeyReader key_of;

    explicit PartReader(const Table &target)
        : target(target), key(target.key()), view(target.view(pg::names_of(key.columns))), key_of(key) {}
};

} // namespace

// A part whose text depends on settings is left to a function. Fixing them around the whole query would
// change what its policies mean, and would not reach parallel workers.
pg::Strings key_sql(const Table &target) {
    const table::Key &key = target.key();
    pg::Strings parts;
    for (int i = 0; i < key.size(); i++) {
        const pg::Column &part = key.parts[i].value;
        parts.push(key.fixed_text.needs_nothing() || key.parts[i].expression.column() >= 0
                       ? psprintf("$%d", i + 1)
                       : pg::fill("({extension}.scd2_key_part({row}, {number}, NULL::{type}){collation})",
                                  {{"extension", target.extension},
                                   {"row", target.row_sql()},
                                   {"number", psprintf("%d", i)},
                                   {"type", pg::type_sql(part.type)},
                                   {"collation", pg::collate_sql(part.collation)}}));
    }
    return parts;
}

List *key_trees(const Table &target) {
    List *trees = NIL;
    for (Node *tree : target.key().trees(target.history.relid))
        trees = lappend(trees, tree);
    return trees;
}

// The third argument only gives the result its type.
SQL_FUNCTION(scd2_key_part) {
    if (PG_ARGISNULL(0) || PG_ARGISNULL(1))
        PG_RETURN_NULL();
    FmgrInfo *function = fcinfo->flinfo;
    auto *reader = static_cast<PartReader *>(function->fn_extra);
    if (!reader || !reader->target.is_current) {
        MemoryContext outer = MemoryContextSwitchTo(function->fn_mcxt);
        function->fn_extra = reader =
            pg::make<PartReader>(Table::of_row_type(get_fn_expr_argtype(function, 0)));
        MemoryContextSwitchTo(outer);
    }
    const int part = PG_GETARG_INT32(1);
    if (part < 0 || part >= reader->key.size() ||
        getBaseType(reader->key.parts[part].value.type) != getBaseType(get_fn_expr_rettype(function)))
        ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("the key has no such part"));

    HeapTupleHeader row = PG_GETARG_HEAPTUPLEHEADER(0);
    reader->view.point_at(row, HeapTupleHeaderGetDatumLength(row));
    NullableDatum value = reader->key_of(reader->view)[part];
    fcinfo->isnull = value.isnull;
    return value.value;
}

} // namespace scd2::lookup
