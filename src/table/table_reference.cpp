// The type by which the run log refers to a table: see install/schema.sql.
#include "pg/text.h"

extern "C" {
#include "catalog/namespace.h"
#include "catalog/pg_class.h"
#include "utils/varlena.h"
}

SQL_FUNCTION(scd2_table_reference_in) {
    List *names = textToQualifiedNameList(cstring_to_text(PG_GETARG_CSTRING(0)));
    Oid schema = list_length(names) == 2 ? get_namespace_oid(strVal(linitial(names)), true) : InvalidOid;
    PG_RETURN_OID(OidIsValid(schema) ? get_relname_relid(strVal(lsecond(names)), schema) : InvalidOid);
}

// Elsewhere, a number or a temporary table's name could mean another table.
SQL_FUNCTION(scd2_table_reference_out) {
    Oid relid = PG_GETARG_OID(0);
    bool named = get_rel_name(relid) && !isAnyTempNamespace(get_rel_namespace(relid));
    PG_RETURN_CSTRING(pstrdup(named ? scd2::pg::relation_sql(relid) : "-"));
}
