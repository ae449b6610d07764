// The source's rows. Each starts with the plan's columns, in their stored types.
#pragma once

#include "exec/rows.h"
#include "snapshot/plan.h"

namespace scd2::snapshot {

class SourceRows {
public:
    // `extract`, if not null, has the query's rows that count.
    SourceRows(const Plan &plan, const pg::Select &query, exec::Spool *extract = nullptr);
    // For a parallel worker, whose rows need no conversion.
    SourceRows(const Plan &plan, exec::HeapScan *heap) : plan_(plan), source_(plan.source), rows_(heap) {}

    exec::Rows &rows() { return rows_; }
    bool converts() const { return !conversions_.empty(); }

    // Whether the rows lie in pages just as the run needs them.
    bool lie_ready() const { return rows_.heap() && !converts(); }

    template <class Visit>
    void scan(Visit visit) {
        rows_.scan([&](exec::Row &row) { visit(converts() ? converted(row) : row); });
    }
    exec::Row &fetch(exec::RowId row_id) {
        return converts() ? converted(rows_.fetch(row_id)) : rows_.fetch(row_id);
    }

    pg_attribute_always_inline std::optional<Time> updated_at(exec::Row &row) const {
        return time(row, source_.updated_at);
    }
    pg_attribute_always_inline std::optional<Time> first_valid_from(exec::Row &row) const {
        return time(row, source_.first_valid_from);
    }
    // For a log. It never falls as the instant rises, even when the table's clock is set back.
    std::optional<Time> event_time(exec::Row &row) const {
        const std::optional<Time> time = updated_at(row);
        const std::optional<Time> end = time && plan_.clock_repeats
                                            ? plan_.history().scale.end_of_repetition(*updated_instant(row))
                                            : std::nullopt;
        return end ? *end - 1 : time;
    }
    std::optional<TimestampTz> updated_instant(exec::Row &row) const;
    bool is_deletion(exec::Row &row) const {
        return source_.deleted_when && pg::is_true(row[source_.deleted_when->position]);
    }
    // A row of the source's query, in the stored types. It is valid until the next call.
    exec::Row &converted(exec::Row &row);

private:
    struct Conversion {
        int column;
        pg::Cast to_stored;
        pg::Cast back; // with `equal`, only where each value has to fit
        pg::Equality *equal;
    };

    pg_attribute_always_inline std::optional<Time> time(exec::Row &row,
                                                        const std::optional<Selected> &output) const {
        if (!output)
            return std::nullopt;
        NullableDatum value = row[output->position];
        if (value.isnull)
            return std::nullopt;
        return plan_.history().scale.from(value.value, output->column.type, output->column.name);
    }
    Datum fitted(const Conversion &conversion, Datum value) const;

    const Plan &plan_;
    Source source_; // with its outputs in the types that rows deliver
    exec::Rows rows_;
    pg::Vec<Conversion> conversions_;
    exec::Row converted_;
    Datum *values_ = nullptr;
    bool *nulls_ = nullptr;
};

} // namespace scd2::snapshot
