// Getting hold of a history table: privileges first, then locks.
#pragma once

#include "pg/server.h"

namespace scd2::table {

// For pg::lock_name(): a table's run lock, and the lock of whoever is about to create a table or a schema.
const char *run_lock_of(Oid relid);
const char *creation_lock_of(const char *schema, const char *table = nullptr);

// Checks that the caller may read the table, and keeps it from being dropped or altered. Raises 40001 if it
// loses its name during the wait, since the caller may have meant the table that has it now.
void lock_for_reading(Oid relid);

// Also locks its partitions, and raises 40001 if the transaction's snapshot is older than one of them. Unless
// `rights` (ACL_INSERT and so on) is ACL_NO_RIGHTS, checks them and that no policy limits them to some rows,
// and waits for the table's run lock, which whatever changes history takes. That lock blocks nothing else: no
// reader, no hand edit and no autovacuum.
void lock_for_writing(Oid relid, AclMode rights);

// Looks the name up and locks the table, for reading if `rights` is ACL_NO_RIGHTS. If there is no such
// table, returns InvalidOid, qualifies the name, and as a writer keeps other runs from creating it.
Oid lock_by_name(RangeVar *name, AclMode rights);

// Whether the caller may read every row and column, and so may learn what runs did to them. The table need
// not be locked. Nothing, if there is no such table.
std::optional<bool> may_read_all(Oid relid);

// Raises 42501 if row-level security could hide a version from the caller.
void check_sees_all_rows(Oid relid);

} // namespace scd2::table
