// Strings, and the SQL that is made of them.
#pragma once

#include "pg/memory.h"

namespace scd2::pg {

using Strings = Vec<const char *>;

struct Hole {
    std::string_view name;
    const char *sql;
};

// Replaces each {name} in a statement, in one pass: braces in what is filled in stay text.
// The values must be SQL already, so names and literals need quoting first.
const char *fill(const char *statement, std::initializer_list<Hole> holes);

const char *join(const Strings &strings, const char *separator = ", ");
const char *trim(std::string_view text);
bool contains(const Strings &strings, const char *wanted);

inline bool same(const char *a, const char *b) {
    return a == b || (a && b && strcmp(a, b) == 0);
}

// alias.name, or the name alone if there is no alias.
const char *column_sql(const char *alias, const char *name);
// The quoted, schema-qualified name.
const char *relation_sql(Oid relid);
// A type's name that means the same under any search_path.
const char *type_sql(Oid type, int32 typmod = -1);
Oid output_function(Oid type);
// " COLLATE name", or nothing for no collation or the default one.
const char *collate_sql(Oid collation);

Datum text_array(const Strings &strings);
// Null elements come back as null pointers.
Strings strings_of(Datum array);

} // namespace scd2::pg
