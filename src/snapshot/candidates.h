// What a finder hands on: the source rows and open versions of every key that may have changed.
#pragma once

#include "snapshot/sides.h"
#include "table/key_reader.h"

namespace scd2::snapshot {

// Where things are in a staged row. Both kinds start with the key's parts and end with the columns.
struct SourceFields {
    int rank; // updated_at as it orders a key's rows; then order_by, which completes the sort key
    int deleted;
    int updated_at;
    int first_valid_from;
    int columns;
};

struct OpenFields {
    int valid_from;
    int updated_at;
    int tombstone;
    int in_scope;
    int id;
    int table;
    int tid;
    int columns;

    OpenVersion version(const TupleTableSlot *row) const {
        return {DatumGetInt64(row->tts_values[valid_from]), DatumGetInt64(row->tts_values[updated_at]),
                DatumGetBool(row->tts_values[tombstone])};
    }
};

// The key's parts as sort columns. Only equality matters, so text is ordered by its bytes where it can be.
pg::Columns sortable_key(const table::Key &key);

// The source rows that were dropped before the judge saw them.
struct Discarded {
    int64 unchanged = 0;
    int64 stale = 0;

    // Takes a log's event if it was delivered already.
    bool take_event(std::optional<Time> event, Time delivered_until) {
        std::optional<Action::Kind> kind = if_delivered(event, delivered_until);
        if (kind)
            (kind == Action::Kind::skip ? stale : unchanged)++;
        return kind.has_value();
    }
};

[[noreturn]] void refuse_null_updated_at(const Definition &definition, const TupleTableSlot *key);

class Candidates {
public:
    Candidates(const Definition &definition, const SourceSide &source);

    // The row in its staged form, valid as long as the row is. Raises 23502 for a NULL that cannot be.
    TupleTableSlot *stage(const SourceSide &side, pg::Row &row);
    void add(const SourceSide &side, pg::Row &row) { source_rows.add(stage(side, row)); }
    void add(const OpenSide &side, pg::Row &row, pg::Address address);
    // Adds a source row that was discarded as a twin of this version, and cannot be read again.
    void add_twin_of(const OpenSide &side, pg::Row &row);
    void end() {
        source_rows.end();
        open_versions.end();
    }

    const SourceFields source_fields;
    const OpenFields open_fields;
    pg::Sorter source_rows;   // by key, updated_at and order_by
    pg::Sorter open_versions; // by key

    // Counts of everything that the finder saw.
    Impact impact;
    int64 open_count = 0;
    Discarded discarded;

private:
    void stage_key_and_columns(TupleTableSlot *staged, int first_column, pg::Row &row);

    const Definition &definition_;
    table::KeyReader key_;
};

} // namespace scd2::snapshot
