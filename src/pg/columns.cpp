#include "pg/columns.h"

extern "C" {
#include "catalog/pg_collation.h"
#include "mb/pg_wchar.h"
#include "utils/formatting.h"
#include "utils/varlena.h"
}

namespace scd2::pg {
namespace {

int distance(const char *a, const char *b) {
    auto folded = [](const char *name) {
        return asc_tolower(name, pg_mbcliplen(name, strlen(name), NAMEDATALEN));
    };
    const char *left = folded(a);
    const char *right = folded(b);
    return varstr_levenshtein(left, strlen(left), right, strlen(right), 1, 1, 1, true);
}

} // namespace

const char *Column::definition_sql() const {
    return psprintf("%s %s%s", quote_identifier(name), type_sql(type, typmod), collate_sql(collation));
}

bool is_enum_or_array_of_one(Oid type) {
    Oid element = get_base_element_type(type);
    return type_is_enum(getBaseType(OidIsValid(element) ? element : type));
}

Columns columns_of(TupleDesc descriptor) {
    Columns columns;
    for (int i = 0; i < descriptor->natts; i++) {
        Form_pg_attribute column = TupleDescAttr(descriptor, i);
        if (!column->attisdropped)
            columns.push({pstrdup(NameStr(column->attname)), column->atttypid, column->atttypmod,
                          column->attcollation});
    }
    return columns;
}

TupleDesc descriptor_of(const Columns &columns) {
    TupleDesc descriptor = CreateTemplateTupleDesc(columns.size());
    for (int i = 0; i < columns.size(); i++) {
        TupleDescInitEntry(descriptor, i + 1, columns[i].name, columns[i].type, columns[i].typmod, 0);
        if (OidIsValid(columns[i].collation))
            TupleDescInitEntryCollation(descriptor, i + 1, columns[i].collation);
    }
    return descriptor;
}

Strings names_of(const Columns &columns) {
    return columns.map([](const Column &column) { return column.name; });
}

int find_column(const Columns &columns, const char *name) {
    for (int i = 0; i < columns.size(); i++)
        if (same(columns[i].name, name))
            return i;
    return -1;
}

void refuse_unknown_column(const Columns &columns, const char *name, const char *what) {
    const Column *nearest = std::ranges::min_element(
        columns, {}, [&](const Column &column) { return distance(column.name, name); });
    ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
            errmsg("column \"%s\" in %s does not exist", name, what),
            nearest == columns.end() ? 0 : errhint("The nearest name is \"%s\".", nearest->name));
}

TupleTableSlot *make_virtual_slot(TupleDesc descriptor) {
    TupleTableSlot *slot = MakeSingleTupleTableSlot(descriptor, &TTSOpsVirtual);
    return ExecStoreAllNullTuple(slot);
}

} // namespace scd2::pg
