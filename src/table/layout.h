// The layout: what a history table remembers about itself.
//
// It is kept in an always-true, NOT VALID check constraint that mentions the key and the meta columns.
// The server then carries it through renames, dumps and upgrades, and it needs no extension to exist.
// A partitioned table has it in the predicate of an empty index instead. A constraint would be demanded of
// every table that is to be attached, and would stay with one that is detached.
#pragma once

#include "pg/named_arguments.h"
#include "pg/text.h"

extern "C" {
#include "catalog/objectaddress.h"
#include "pgtime.h"
#include "utils/jsonb.h"
}

namespace scd2::table {

enum class Meta { scd_id, updated_at, valid_from, valid_to, is_deleted };

constexpr std::array all_meta{Meta::scd_id, Meta::updated_at, Meta::valid_from, Meta::valid_to,
                              Meta::is_deleted};

struct MetaNames {
    std::array<const char *, all_meta.size()> names{"dbt_scd_id", "dbt_updated_at", "dbt_valid_from",
                                                    "dbt_valid_to", "dbt_is_deleted"};

    const char *operator[](Meta meta) const { return names[static_cast<int>(meta)]; }
    bool contains(const char *name) const;
    // These names, with those that a meta_columns argument gives in their place.
    MetaNames with(Jsonb *meta_columns) const;
};

struct Layout {
    const char *id = nullptr; // a UUID, which names the table in the run log
    pg::Strings key;          // SQL for each part, to be read with fixed settings
    MetaNames meta;
    pg_tz *zone = nullptr;
    const char *valid_to_current = nullptr; // ISO 8601
    // Versions keep their ids when their start or key changes, so the usual id of a start up to this time may
    // be taken.
    std::optional<Timestamp> ids_reserved_until;
};

// The layout as a call gives it. Null means not given.
struct LayoutOptions {
    const char *key = nullptr;
    const char *valid_to_current = nullptr;
    Jsonb *meta_columns = nullptr;
    const char *time_zone = nullptr;

    static LayoutOptions from(const pg::NamedArguments &arguments);
};

// The relation must be locked. A partition has no layout of its own.
std::optional<Layout> read_layout(Oid relid);
// The constraint or index, or else an invalid object. These need no lock.
ObjectAddress layout_holder(Oid relid);
inline bool has_layout(Oid relid) {
    return OidIsValid(layout_holder(relid).objectId);
}

// Whether a partitioned table has it in a constraint, where 0.1.0 put it.
bool has_inherited_layout(Oid relid);

// Stores or replaces the layout. Here its key must be SQL for the current search_path.
void write_layout(Oid relid, const Layout &layout);

const char *new_layout_id();

// Raises 55000 for an option that contradicts the layout.
[[noreturn]] void refuse_other_layout(const char *table, const char *option, const char *stored);

} // namespace scd2::table
