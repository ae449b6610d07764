#include "table/extension.h"

#include "pg/text.h"

extern "C" {
#include "access/genam.h"
#include "access/table.h"
#include "catalog/pg_extension.h"
#include "utils/fmgroids.h"
}

namespace scd2::table {

constexpr const char *library_version = "0.2.0";

Extension Extension::installed() {
    ScanKeyData key;
    ScanKeyInit(&key, Anum_pg_extension_extname, BTEqualStrategyNumber, F_NAMEEQ, CStringGetDatum("scd2"));
    Relation catalog = table_open(ExtensionRelationId, AccessShareLock);
    SysScanDesc scan = systable_beginscan(catalog, ExtensionNameIndexId, true, nullptr, 1, &key);
    HeapTuple row = systable_getnext(scan);
    if (!row)
        ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT), errmsg("extension \"scd2\" is not installed"));
    const auto *form = reinterpret_cast<Form_pg_extension>(GETSTRUCT(row));
    bool null;
    Extension extension{
        form->extnamespace, form->extowner,
        pg::string_of(heap_getattr(row, Anum_pg_extension_extversion, RelationGetDescr(catalog), &null))};
    systable_endscan(scan);
    table_close(catalog, AccessShareLock);
    return extension;
}

Extension Extension::current() {
    Extension extension = installed();
    if (!pg::same(extension.version, library_version))
        ereport(
            ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
            errmsg("this database has scd2 %s, but the library is %s", extension.version, library_version),
            errhint("As the extension's owner, do: ALTER EXTENSION scd2 UPDATE;"));
    return extension;
}

const char *Extension::log_schema() const {
    return pg::same(version, "0.1.0") ? quote_identifier(get_namespace_name(schema)) : internal_schema;
}

} // namespace scd2::table
