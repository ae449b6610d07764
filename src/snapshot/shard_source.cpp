#include "snapshot/shard_source.h"

#include "citus/callers_text.h"
#include "citus/placement.h"
#include "citus/readiness.h"
#include "citus/statements.h"

namespace scd2::snapshot {

void distribute_like_source(const Target &target, const Source &source) {
    Oid relid = target.history.relid;
    if (!citus::is_installed() || get_rel_persistence(relid) == RELPERSISTENCE_TEMP)
        return;
    citus::join_distributed_schema(relid);
    if (citus::distribution_of(relid))
        return citus::check_cluster();
    pg::Vec<citus::Origin> origins = citus::origins_of(source.query_sql());
    for (int column : target.key.plain_columns())
        if (citus::is_sharded_on(origins[column])) {
            citus::check_cluster();
            return citus::with_retry_after_moves(
                [&] { citus::distribute(relid, source.columns[column].name, origins[column].relid); });
        }
}

void across_nodes(const Definition &definition, const Queries &queries, pg::Callback<void()> body) {
    const table::History &history = definition.history();
    citus::with_callers_functions([&] {
        if (citus::any_in_shards(definition.source.relations))
            citus::with_shared_settings([&] { citus::with_portable_constants(body); });
        else if (history.distribution ||
                 (queries.open && citus::any_in_shards(queries.open->plan()->relationOids)))
            citus::with_shared_settings(body);
        else
            citus::in_database_encoding(body);
    });
    // The planner hook has checked the caller's queries, but a shard may have moved since.
    citus::check_snapshot_covers_shards(history.relid);
}

ShardSource::ShardSource(const Definition &definition)
    : definition_(definition), outputs_(pg::columns_of(pg::Select(definition.source.query_sql()).columns())),
      origins_(citus::origins_of(definition.source.query_sql())) {
    for (int i = 0; i < outputs_.size(); i++)
        if (i < definition.columns.size())
            outputs_[i] = definition.columns[i];
        else
            outputs_[i].name = psprintf("scd2 output %d", i);
}

// A key that cannot be indexed depends on settings, and where a column cannot widen each value is checked.
bool ShardSource::is_portable() const {
    return definition_.key().indexable && definition_.target.pending_renames.empty() &&
           std::ranges::none_of(definition_.target.evolution.fits, &table::Fit::blockers);
}

bool ShardSource::is_aligned() const {
    const std::optional<citus::Distribution> &distribution = definition_.history().distribution;
    return distribution && distribution->hashed &&
           citus::is_sharded_on(origins_[pg::find_column(definition_.columns, distribution->column)]);
}

bool ShardSource::has_unique_key() const {
    pg::Vec<citus::Origin> parts;
    for (int column : definition_.key().plain_columns())
        if (const table::Fit &fit = definition_.target.evolution.fits[column];
            fit.source.collation == fit.stored.collation)
            parts.push(origins_[column]);
    return citus::are_unique(parts);
}

const char *ShardSource::from_sql() const {
    pg::Strings names = pg::names_of(outputs_).map(quote_identifier);
    pg::Strings values = names.map([](const char *name) { return name; });
    for (int i = 0; i < definition_.columns.size(); i++) {
        const table::Fit &fit = definition_.target.evolution.fits[i];
        if (fit.source.type != fit.stored.type)
            values[i] = psprintf("%s::%s", values[i], pg::type_sql(fit.stored.type));
        if (fit.source.collation != fit.stored.collation && OidIsValid(fit.stored.collation))
            values[i] =
                psprintf("%s%s", values[i],
                         *pg::collate_sql(fit.stored.collation) ? pg::collate_sql(fit.stored.collation)
                                                                : " COLLATE pg_catalog.default");
    }
    return pg::fill("(SELECT {values} FROM ({query}) AS q ({names})) AS s ({names})",
                    {{"values", pg::join(values)},
                     {"query", definition_.source.query_sql()},
                     {"names", pg::join(names)}});
}

const char *ShardSource::output_sql(const Output &output) const {
    return pg::column_sql("s", outputs_[output.position].name);
}

const char *ShardSource::time_sql(const std::optional<Output> &output) const {
    const table::History &history = definition_.history();
    if (!output)
        return psprintf("NULL::%s", pg::type_sql(history.scale.type));
    return on_scale_sql(history, output_sql(*output), outputs_[output->position].type, output->column.name);
}

const char *on_scale_sql(const table::History &history, const char *time, Oid type, const char *what) {
    if (type == history.scale.type)
        return time;
    return pg::fill("{on_scale}({time}, NULL::{type}, {zone}, {what})",
                    {{"on_scale", citus::function_sql("scd2_on_scale")},
                     {"time", time},
                     {"type", pg::type_sql(history.scale.type)},
                     {"zone", quote_literal_cstr(pg_get_timezone_name(history.scale.zone))},
                     {"what", quote_literal_cstr(what)}});
}

} // namespace scd2::snapshot
