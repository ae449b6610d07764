// The two sides of the comparison: the source's rows and the table's open versions.
//
// A row of either side starts with the definition's columns, in their stored types.
#pragma once

#include "pg/rows.h"
#include "snapshot/definition.h"

namespace scd2::snapshot {

// The queries, planned, so that every relation they read is locked before the snapshot is taken.
struct Queries {
    pg::Select source;
    std::optional<pg::Select> open; // planned early only for Citus, or if delete_scope may read other tables
    pg::Vec<Oid> children;          // of the relations, when they were planned

    static Queries plan(const Definition &definition);
    // Raises 40001 if the transaction's snapshot is older than one of the relations, or if the active one
    // gives them other partitions than the plans do.
    void check_snapshot() const;

private:
    List *relations() const;
};

class SourceSide {
public:
    SourceSide(const Definition &definition, const pg::Select &query);

    pg::Rows &rows() { return rows_; }
    bool converts() const { return !conversions_.empty(); }

    template <class Visit>
    void scan(Visit visit) {
        rows_.scan([&](pg::Row &row) { visit(converts() ? converted(row) : row); });
    }
    pg::Row &fetch(pg::Address address) {
        return converts() ? converted(rows_.fetch(address)) : rows_.fetch(address);
    }

    pg_attribute_always_inline std::optional<Time> updated_at(pg::Row &row) const {
        return time(row, source_.updated_at);
    }
    pg_attribute_always_inline std::optional<Time> first_valid_from(pg::Row &row) const {
        return time(row, source_.first_valid_from);
    }
    std::optional<TimestampTz> updated_instant(pg::Row &row) const;
    bool is_deletion(pg::Row &row) const {
        return source_.deleted_when && pg::is_true(row[source_.deleted_when->position]);
    }
    // The type in which a row delivers the output.
    pg::Column column_of(const Output &output) const;

private:
    struct Conversion {
        int column;
        pg::Cast to_stored;
        pg::Cast back; // with `equal`, only where each value has to fit
        pg::Equality *equal;
    };

    pg_attribute_always_inline std::optional<Time> time(pg::Row &row,
                                                        const std::optional<Output> &output) const {
        if (!output)
            return std::nullopt;
        NullableDatum value = row[output->position];
        if (value.isnull)
            return std::nullopt;
        return definition_.history().scale.from(value.value, output->column.type, output->column.name);
    }
    pg::Row &converted(pg::Row &row);
    Datum fitted(const Conversion &conversion, Datum value) const;

    const Definition &definition_;
    Source source_; // with its outputs in the types that rows deliver
    pg::Rows rows_;
    pg::Vec<Conversion> conversions_;
    pg::Row converted_;
    Datum *values_;
    bool *nulls_;
};

// Where a stored version lies.
struct Place {
    Oid table; // the partition, if there are any
    ItemPointerData tid;
};

class OpenSide {
public:
    OpenSide(const Definition &definition, const Queries &queries);

    pg::Rows &rows() { return rows_; }

    template <class Visit>
    void scan(Visit visit) {
        rows_.scan([&](pg::Row &row) {
            if (is_open(row))
                visit(row);
        });
    }

    // A heap delivers the closed versions too.
    pg_attribute_always_inline bool is_open(pg::Row &row) const {
        return !reads_heap_ || row.is_null(position(table::Meta::valid_to)) ||
               (history_.open_end && time(row, table::Meta::valid_to) == history_.open_end);
    }
    bool is_tombstone(pg::Row &row) const { return has_tombstones_ && says_deleted(row); }
    bool in_delete_scope(pg::Row &row) const {
        return !has_scope_ || pg::is_true(row[first_sql_only_ + in_scope]);
    }
    OpenVersion version(pg::Row &row) const;
    Time updated_at(pg::Row &row) const {
        std::optional<Time> stored = time(row, table::Meta::updated_at);
        return stored ? *stored : version(row).updated_at;
    }
    NullableDatum id(pg::Row &row) const { return row[position(table::Meta::scd_id)]; }
    Place place(pg::Row &row, pg::Address address) const;

private:
    // The query has the definition's columns, the meta columns, and then these, which only SQL delivers.

    enum SqlColumn { table_oid, tid, in_scope };

    int position(table::Meta meta) const { return first_meta_ + static_cast<int>(meta); }
    pg_attribute_always_inline std::optional<Time> time(pg::Row &row, table::Meta meta) const {
        NullableDatum value = row[position(meta)];
        if (value.isnull)
            return std::nullopt;
        return history_.scale.from(value.value, time_types_[static_cast<int>(meta)], "time");
    }

    bool says_deleted(pg::Row &row) const;

    const table::History &history_;
    pg::Rows rows_;
    bool reads_heap_;
    bool has_scope_;
    bool has_tombstones_;
    int first_meta_;
    int first_sql_only_;
    std::array<Oid, table::all_meta.size()> time_types_{};
};

// dbt leaves times NULL where updated_at was. Such a version is older than any other.
inline OpenVersion stored_version(std::optional<Time> valid_from, std::optional<Time> updated_at,
                                  bool tombstone) {
    Time start = valid_from.value_or(DT_NOBEGIN);
    return {start, updated_at.value_or(start), tombstone};
}

// The table in a FROM clause, with the columns that it will have. In a dry run it does not have them yet.
const char *evolved_table_sql(const Definition &definition);
// The query whose rows an OpenSide reads, where it does not read a heap.
const char *open_versions_sql(const Definition &definition, const char *table = nullptr);

} // namespace scd2::snapshot
