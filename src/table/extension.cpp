#include "table/extension.h"

extern "C" {
#include "access/genam.h"
#include "access/table.h"
#include "utils/fmgroids.h"
}

namespace scd2::table {

FormData_pg_extension find_extension() {
    ScanKeyData key;
    ScanKeyInit(&key, Anum_pg_extension_extname, BTEqualStrategyNumber, F_NAMEEQ, CStringGetDatum("scd2"));
    Relation catalog = table_open(ExtensionRelationId, AccessShareLock);
    SysScanDesc scan = systable_beginscan(catalog, ExtensionNameIndexId, true, nullptr, 1, &key);
    HeapTuple row = systable_getnext(scan);
    if (!row)
        ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT), errmsg("extension \"scd2\" is not installed"));
    FormData_pg_extension extension = *reinterpret_cast<Form_pg_extension>(GETSTRUCT(row));
    systable_endscan(scan);
    table_close(catalog, AccessShareLock);
    return extension;
}

} // namespace scd2::table
