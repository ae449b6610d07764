#include "jobs/coverage.h"

#include "snapshot/source.h"

extern "C" {
#include "catalog/namespace.h"
}

namespace scd2::jobs {
namespace {

using runlog::Omission;

template <class T, class Test>
T *find(const pg::Vec<T *> &items, Test test) {
    T **found = std::ranges::find_if(items, [&](const T *item) { return test(*item); });
    return found == items.end() ? nullptr : *found;
}

template <class T, class Test>
void erase(pg::Vec<T *> &items, Test test) {
    T **end = std::remove_if(items.begin(), items.end(), [&](const T *item) { return test(*item); });
    while (items.end() != end)
        items.pop();
}

template <class T>
void update(TrackedTable &table, T &field, const T &value) {
    table.changed |= std::exchange(field, value) != value;
}

pg::Vec<Oid> tables_in(const char *schema) {
    static SPIPlanPtr plan = nullptr;
    pg::Result rows{};
    pg::with_fixed_settings([&] {
        rows = pg::run_kept(plan, R"(
            SELECT oid FROM pg_class WHERE relnamespace = $1 AND relkind IN ('r', 'p') AND NOT relispartition)",
                            {get_namespace_oid(schema, true)});
    });
    pg::Vec<Oid> tables;
    for (int64 row = 0; row < rows.count; row++)
        tables.push(DatumGetObjectId(rows.value(row, 0).value_or(0)));
    return tables;
}

const char *schema_in(const char *pattern) {
    const char *schema = schema_of_pattern(pattern);
    if (!schema)
        ereport(ERROR, errcode(ERRCODE_INVALID_NAME), errmsg("invalid pattern in a job: %s", pattern));
    return schema;
}

// An entry of `exclude` as a stored name.
const char *excluded_name(const char *entry, const char *schema) {
    const char *as_typed = quote_qualified_identifier(schema, entry);
    const RangeVar *name = pg::parse_relation_name(entry, "exclude");
    if (!name || OidIsValid(get_relname_relid(entry, get_namespace_oid(schema, true))))
        return as_typed;
    return quote_qualified_identifier(name->schemaname ? name->schemaname : schema, name->relname);
}

} // namespace

Definition *Coverage::definition_of(const char *target) const {
    return find(jobs_.definitions, [&](const Definition &each) { return pg::same(each.target, target); });
}

TrackedTable *Coverage::table_of(const char *target) const {
    return find(jobs_.tables, [&](const TrackedTable &each) { return pg::same(each.target, target); });
}

const char *Coverage::publication_of(const char *job) const {
    for (const Definition *definition : jobs_.definitions)
        if (definition->publication && pg::same(definition->job, job))
            return definition->publication;
    return nullptr;
}

bool Coverage::has_job(const char *job) const {
    return find(jobs_.definitions, [&](const Definition &each) { return pg::same(each.job, job); });
}

pg::Vec<TrackedTable *> Coverage::tables(pg::Callback<bool(const TrackedTable &)> wanted) const {
    pg::Vec<TrackedTable *> found;
    for (TrackedTable *table : jobs_.tables)
        if (wanted(*table))
            found.push(table);
    std::ranges::sort(found, {}, [](const TrackedTable *table) { return std::string_view(table->target); });
    return found;
}

pg::Vec<Omission *> Coverage::omissions_of(const Definition &pattern) const {
    pg::Vec<Omission *> found;
    for (Omission *omission : jobs_.omissions)
        if (omission->pattern == &pattern)
            found.push(omission);
    return found;
}

void Coverage::refresh(const char *job) {
    auto in_job = [&](const TrackedTable &table) { return !job || pg::same(table.definition->job, job); };
    for (TrackedTable *table : tables(in_job)) {
        follow_history(*table);
        if (table->source_name)
            follow_source(*table);
    }
    for (const Definition *definition : jobs_.definitions)
        if (is_pattern(*definition) && (!job || pg::same(definition->job, job)))
            match(*definition);
    for (TrackedTable *table : tables(in_job)) {
        const bool missing = table->source_name && !OidIsValid(table->source);
        if (missing && is_pattern(*table->definition) && !OidIsValid(table->history) &&
            table->excluded.empty())
            drop(*table);
        if (!missing)
            update(*table, table->missing_since, {});
        update(*table, table->lacks_key,
               !missing && is_pattern(*table->definition) && !table->definition->options.text("key") &&
                   !OidIsValid(table->history) && !snapshot::primary_key_of(table->source));
    }
}

// Under its old name, the job would start a second history.
void Coverage::follow_history(TrackedTable &table) {
    const Oid named = relation_named(table.target);
    const char *renamed = OidIsValid(named) ? nullptr : name_of(table.history);
    if (!renamed || table_of(renamed))
        return update(table, table.history, named);
    if (Definition *own = definition_of(table.target)) {
        own->target = renamed;
        changed_.push_once(own);
    }
    table.target = renamed;
    if (const char *source = name_of(table.source); source && !OidIsValid(relation_named(table.source_name)))
        table.source_name = source;
    table.changed = true;
}

void Coverage::follow_source(TrackedTable &table) {
    const Definition &definition = *table.definition;
    const Oid named = relation_named(table.source_name);
    if (named == table.source)
        return;
    const char *renamed = name_of(table.source);
    if (OidIsValid(named)) {
        // The table that was swapped out still has the excluded columns, perhaps under other names.
        if (renamed && is_pattern(definition) && !table.excluded.empty())
            omit(definition, table.source, renamed, nullptr);
        return update(table, table.source, named);
    }
    const bool swapped_in =
        renamed && is_pattern(definition) && find(jobs_.tables, [&](const TrackedTable &other) {
            return other.definition == &definition && pg::same(other.source_name, renamed);
        });
    if (!renamed || swapped_in)
        update(table, table.source, Oid{InvalidOid});
}

void Coverage::match(const Definition &pattern) {
    const char *target_schema = schema_in(pattern.target);
    const pg::Vec<TrackedTable *> own =
        tables([](const TrackedTable &table) { return !is_pattern(*table.definition); });
    pg::Vec<TrackedTable *> members =
        tables([&](const TrackedTable &table) { return table.definition == &pattern; });
    std::ranges::sort(members, {}, &TrackedTable::source);

    struct Candidate {
        Oid source;
        const char *name;
        const char *target; // only if it is new to the pattern
        std::span<TrackedTable *> covering;
    };
    pg::Vec<Candidate> candidates;
    for (Oid source : tables_in(schema_in(pattern.source))) {
        CHECK_FOR_INTERRUPTS();
        const char *name = name_of(source);
        if (!name)
            continue;
        const std::span covering(std::ranges::lower_bound(members, source, {}, &TrackedTable::source),
                                 std::ranges::upper_bound(members, source, {}, &TrackedTable::source));
        const char *target =
            covering.empty() ? quote_qualified_identifier(target_schema, parts_of(name)->relname) : nullptr;
        candidates.push({source, name, target, covering});

        pg::Strings reasons = reasons_to_omit(pattern, source, name);
        if (find(own, [&](const TrackedTable &table) {
                return table.source == source || pg::same(table.source_name, name) ||
                       pg::same(table.target, target);
            }))
            reasons.push(nullptr);
        // Both the table that had the name and the one that has it now stay out, whatever they are called
        // next. So does a partition that is detached.
        for (const char *excluded_as : reasons)
            for (Oid part : family_of(source))
                if (const char *part_name = name_of(part))
                    omit(pattern, part, part_name, excluded_as);
    }

    for (const auto &[source, name, target, covering] : candidates)
        if (!reasons_to_omit(pattern, source, name).empty())
            for (TrackedTable *table : covering)
                drop(*table);
        else if (target && !table_of(target) && !table::is_history_table(source))
            jobs_.tables.push(pg::make<TrackedTable>(TrackedTable{.id = table::new_layout_id(),
                                                                  .definition = &pattern,
                                                                  .target = target,
                                                                  .history = relation_named(target),
                                                                  .source_name = name,
                                                                  .source = source,
                                                                  .changed = true}));
        else if (!covering.empty() && !covering[0]->excluded.empty())
            omit_partitions(pattern, source);
}

// Once detached, they would be new tables, whose excluded columns may have been renamed.
void Coverage::omit_partitions(const Definition &pattern, Oid source) {
    for (Oid part : family_of(source))
        if (const char *name = name_of(part); name && get_rel_relispartition(part))
            omit(pattern, part, name, nullptr);
}

// Each is an Omission::excluded_as.
pg::Strings Coverage::reasons_to_omit(const Definition &pattern, Oid source, const char *name) const {
    pg::Strings reasons;
    for (const Omission *omission : jobs_.omissions)
        if (omission->pattern == &pattern &&
            (omission->source == source || pg::same(omission->source_name, name)) &&
            !pg::contains(reasons, omission->excluded_as))
            reasons.push(omission->excluded_as);
    return reasons;
}

void Coverage::omit(const Definition &pattern, Oid source, const char *name, const char *excluded_as) {
    Omission *omission = find(jobs_.omissions, [&](const Omission &each) {
        return each.pattern == &pattern && pg::same(each.source_name, name) &&
               pg::same(each.excluded_as, excluded_as) && (each.source == source || !name_of(each.source));
    });
    if (!omission)
        jobs_.omissions.push(
            pg::make<Omission>(Omission{table::new_layout_id(), &pattern, name, source, excluded_as, true}));
    else
        omission->changed |= std::exchange(omission->source, source) != source;
}

void Coverage::replace_exclude(const Definition &pattern, const pg::Strings &exclude) {
    const char *schema = schema_in(pattern.source);
    const pg::Strings names = exclude.map([&](const char *entry) { return excluded_name(entry, schema); });
    for (const char *name : names) {
        const Oid relid = relation_named(name);
        if (OidIsValid(relid) && get_rel_relispartition(relid))
            snapshot::refuse_option(
                psprintf("%s is a partition, whose rows are tracked with its parent", name),
                "Exclude the parent, or track it with a query as its source.");
        if (OidIsValid(relid) && pg::same(parts_of(name)->schemaname, schema))
            omit(pattern, relid, name, name);
        else if (!find(omissions_of(pattern),
                       [&](const Omission &each) { return pg::same(each.excluded_as, name); }))
            ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
                    errmsg("exclude names %s, which is no table of %s", name, pattern.source),
                    errhint("Check its spelling. A table can be excluded once it exists."));
    }
    erase(jobs_.omissions, [&](const Omission &each) {
        const bool lifted =
            each.pattern == &pattern && each.excluded_as && !pg::contains(names, each.excluded_as);
        if (lifted)
            forgotten_.push(each.id);
        return lifted;
    });
}

const Definition &Coverage::define(const Definition &definition, const pg::Strings &exclude, Oid source) {
    Definition *stored = definition_of(definition.target);
    if (stored && is_pattern(definition) && !pg::same(stored->source, definition.source)) {
        ereport(WARNING, errmsg("%s no longer takes its tables from %s", stored->target, stored->source),
                errhint("To track both schemas, give each a target schema of its own."));
        remove(*std::exchange(stored, nullptr));
    }
    const char *id = stored ? stored->id : table::new_layout_id();
    if (!stored)
        stored = jobs_.definitions.push(pg::make<Definition>());
    *stored = definition;
    stored->id = id;
    changed_.push_once(stored);

    if (is_pattern(definition)) {
        replace_exclude(*stored, exclude);
        return *stored;
    }
    TrackedTable *table = table_of(definition.target);
    if (!table)
        table = jobs_.tables.push(pg::make<TrackedTable>(
            TrackedTable{.id = table::new_layout_id(), .definition = stored, .target = definition.target}));
    else if (is_pattern(*table->definition) && OidIsValid(table->source))
        omit(*table->definition, table->source, name_of(table->source), nullptr);
    table->definition = stored;
    table->source_name = name_of(source);
    table->source = source;
    table->changed = true;
    return *stored;
}

void Coverage::remove(const Definition &definition) {
    forgotten_.push(definition.id);
    erase(jobs_.tables, [&](const TrackedTable &each) { return each.definition == &definition; });
    erase(jobs_.omissions, [&](const Omission &each) { return each.pattern == &definition; });
    erase(changed_, [&](const Definition &each) { return &each == &definition; });
    erase(jobs_.definitions, [&](const Definition &each) { return &each == &definition; });
}

void Coverage::leave_out(TrackedTable &table) {
    omit(*table.definition, table.source, table.source_name, nullptr);
    drop(table);
}

void Coverage::drop(TrackedTable &table) {
    forgotten_.push(table.id);
    erase(jobs_.tables, [&](const TrackedTable &each) { return &each == &table; });
}

void Coverage::save() const {
    for (const char *id : forgotten_)
        runlog::forget(id);
    for (const Definition *definition : changed_)
        runlog::store(*definition);
    for (const TrackedTable *table : jobs_.tables)
        if (table->changed)
            runlog::store(*table);
    for (const Omission *omission : jobs_.omissions)
        if (omission->changed)
            runlog::store(*omission);
}

const char *reason_to_skip(const TrackedTable &table) {
    if (table.source_name && !OidIsValid(table.source))
        return psprintf("%s no longer exists", table.source_name);
    return table.lacks_key ? psprintf("%s has no primary key", name_of(table.source)) : nullptr;
}

} // namespace scd2::jobs
