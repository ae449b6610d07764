#include "snapshot/find/source_rows.h"

#include "pg/errors.h"
#include "store/budget.h"

extern "C" {
#include "parser/parse_coerce.h"
}

namespace scd2::snapshot {

SourceRows::SourceRows(const Plan &plan, const pg::Select &query, exec::Spool *extract)
    : plan_(plan), source_(plan.source),
      rows_(extract ? exec::Rows(extract) : exec::Rows::of(query, store::list_kilobytes())),
      values_(pg::allocate<Datum>(source_.outputs.size())),
      nulls_(pg::allocate<bool>(source_.outputs.size())) {
    for (int i = 0; i < plan.columns.size(); i++) {
        const table::Fit &fit = plan.target.evolution.fits[i];
        // Values are taken on trust from here on, and a type or function that the query uses is not locked.
        if (TupleDescAttr(query.columns(), i)->atttypid != fit.source.type)
            ereport(ERROR, errcode(ERRCODE_T_R_SERIALIZATION_FAILURE),
                    errmsg("source column \"%s\" changed its type during the run", fit.source.name),
                    errhint("Retry the transaction."));
        if (!fit.blockers && IsBinaryCoercible(fit.source.type, fit.stored.type) &&
            (fit.stored.typmod < 0 || fit.stored.typmod == fit.source.typmod))
            continue;
        Conversion &conversion =
            conversions_.push({i, {fit.source, fit.stored.type, fit.stored.typmod}, {}, nullptr});
        if (fit.blockers) {
            pg::Column unlimited = table::storable(fit.source);
            conversion.back = {fit.stored, unlimited.type};
            conversion.equal = pg::make<pg::Equality>(unlimited);
        }
    }
    for (std::optional<Selected> *output : {&source_.updated_at, &source_.first_valid_from})
        if (*output)
            (*output)->column = plan.column_of(**output);
}

std::optional<TimestampTz> SourceRows::updated_instant(exec::Row &row) const {
    const std::optional<Selected> &output = source_.updated_at;
    if (!output || row[output->position].isnull)
        return std::nullopt;
    return pg::TimeScale{TIMESTAMPTZOID, plan_.history().scale.zone}.from(
        row[output->position].value, output->column.type, output->column.name);
}

exec::Row &SourceRows::converted(exec::Row &row) {
    for (int i = source_.outputs.size() - 1; i >= 0; i--) {
        NullableDatum value = row[i];
        values_[i] = value.value;
        nulls_[i] = value.isnull;
    }
    for (const Conversion &conversion : conversions_)
        if (Datum &value = values_[conversion.column]; !nulls_[conversion.column])
            value = conversion.equal ? fitted(conversion, value) : conversion.to_stored(value);
    converted_.point_at(values_, nulls_, row.tuple());
    return converted_;
}

Datum SourceRows::fitted(const Conversion &conversion, Datum value) const {
    Datum stored = 0;
    pg::rewording(
        [&] {
            stored = conversion.to_stored(value);
            if (!(*conversion.equal)(pg::present(value), pg::present(conversion.back(stored))))
                ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION), errmsg("It would be rounded or cut."));
        },
        [&](ErrorData &error) {
            if (!pg::is_data_error(error) && error.sqlerrcode != ERRCODE_FEATURE_NOT_SUPPORTED)
                return;
            const table::Fit &fit = plan_.target.evolution.fits[conversion.column];
            pg::restate(error, ERRCODE_DATATYPE_MISMATCH,
                        psprintf("a value does not fit column \"%s\" of %s, and these depend on its type: %s",
                                 fit.stored.name, plan_.history().sql, fit.blockers),
                        table::blockers_hint);
        });
    return stored;
}

} // namespace scd2::snapshot
