// What a publication shows of a table. While the log is decoded, these read the catalogs as they were then.
#pragma once

#include "pg/text.h"

extern "C" {
#include "catalog/pg_publication.h"
}

namespace scd2::capture {

// A `publication` argument: one name, as SQL would read it, unless a publication has exactly this one.
const char *read_publication(const char *text);

// The table, followed by its partitions or children at all levels.
pg::Vec<Oid> family_of(Oid relid);
// Nearest first.
pg::Vec<Oid> ancestors_of(Oid relid);

// Whether the publication names the table, its schema or all tables, or does so for one of its ancestors.
bool publishes(const Publication &publication, Oid relid);
// Changes whenever the publication's options do, or the table leaves it and comes back.
uint64 membership_of(const Publication &publication, Oid relid);
bool filters_rows(const Publication &publication, Oid relid);
// Whether the table's column list, if it has one, includes the column.
bool lists_column(const Publication &publication, Oid relid, const char *name);

} // namespace scd2::capture
