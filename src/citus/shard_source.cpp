#include "citus/shard_source.h"

#include "citus/statements.h"

namespace scd2::citus {

ShardSource::ShardSource(const Plan &plan)
    : plan_(plan), outputs_(pg::columns_of(pg::Select(plan.source.query_sql()).columns())),
      origins_(origins_of(plan.source.query_sql())) {
    for (int i = 0; i < outputs_.size(); i++)
        if (i < plan.columns.size())
            outputs_[i] = plan.columns[i];
        else
            outputs_[i].name = psprintf("scd2 output %d", i);
}

// A key that cannot be indexed depends on settings, and where a column cannot widen each value is checked.
bool ShardSource::is_portable() const {
    return plan_.key().indexable && !plan_.source.extracted_at && plan_.target.pending_renames.empty() &&
           std::ranges::none_of(plan_.target.evolution.fits, &table::Fit::blockers);
}

bool ShardSource::is_aligned() const {
    const std::optional<table::Distribution> &distribution = plan_.history().distribution;
    return distribution && distribution->hashed &&
           is_sharded_on(origins_[pg::find_column(plan_.columns, distribution->column)]);
}

bool ShardSource::has_unique_key() const {
    pg::Vec<Origin> parts;
    for (int column : plan_.key().plain_columns())
        if (const table::Fit &fit = plan_.target.evolution.fits[column];
            fit.source.collation == fit.stored.collation)
            parts.push(origins_[column]);
    return are_unique(parts);
}

const char *ShardSource::from_sql() const {
    pg::Strings names = pg::names_of(outputs_).map(quote_identifier);
    pg::Strings values = names.map([](const char *name) { return name; });
    for (int i = 0; i < plan_.columns.size(); i++) {
        const table::Fit &fit = plan_.target.evolution.fits[i];
        if (fit.source.type != fit.stored.type)
            values[i] = psprintf("%s::%s", values[i], pg::type_sql(fit.stored.type));
        if (fit.source.collation != fit.stored.collation && OidIsValid(fit.stored.collation))
            values[i] =
                psprintf("%s%s", values[i],
                         *pg::collate_sql(fit.stored.collation) ? pg::collate_sql(fit.stored.collation)
                                                                : " COLLATE pg_catalog.default");
    }
    return pg::fill(
        "(SELECT {values} FROM ({query}) AS q ({names})) AS s ({names})",
        {{"values", pg::join(values)}, {"query", plan_.source.query_sql()}, {"names", pg::join(names)}});
}

const char *ShardSource::output_sql(const Selected &output) const {
    return pg::column_sql("s", outputs_[output.position].name);
}

const char *ShardSource::time_sql(const std::optional<Selected> &output) const {
    const table::History &history = plan_.history();
    if (!output)
        return psprintf("NULL::%s", pg::type_sql(history.scale.type));
    return on_scale_sql(history, output_sql(*output), outputs_[output->position].type, output->column.name);
}

const char *on_scale_sql(const table::History &history, const char *time, Oid type, const char *what) {
    if (type == history.scale.type)
        return time;
    return pg::fill("{on_scale}({time}, NULL::{type}, {zone}, {what})",
                    {{"on_scale", function_sql("scd2_on_scale")},
                     {"time", time},
                     {"type", pg::type_sql(history.scale.type)},
                     {"zone", quote_literal_cstr(pg_get_timezone_name(history.scale.zone))},
                     {"what", quote_literal_cstr(what)}});
}

} // namespace scd2::citus
