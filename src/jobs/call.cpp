#include "jobs/call.h"

#include "runlog/origin.h"
#include "snapshot/source.h"

#include <xxhash.h>

extern "C" {
#include "utils/guc.h"
}

namespace scd2::jobs {
namespace {

using runlog::ExcludedColumn;

const char *source_of(const TrackedTable &table) {
    const char *name = name_of(table.source);
    return name ? name : table.source_name ? table.source_name : table.definition->source;
}

[[noreturn]] void refuse_lost(const TrackedTable &table, const char *name) {
    ereport(ERROR, errcode(ERRCODE_UNDEFINED_COLUMN),
            errmsg("the source of %s has no column \"%s\" to exclude", table.target, name),
            errdetail("Its values may be in a column of another name."),
            errhint("Give scd2_track() the exclude_cols that apply now."));
}

bool same(const ExcludedColumn &a, const ExcludedColumn &b) {
    return pg::same(a.excluded_as, b.excluded_as) && pg::same(a.name, b.name) &&
           pg::same(a.origin, b.origin) && pg::same(a.place, b.place);
}

const char *place_of(const snapshot::Source &source, int position) {
    uint64 hash = 0;
    for (const pg::Column &column : std::span(source.columns.begin(), position + 1))
        hash = XXH3_64bits_withSeed(column.name, strlen(column.name), hash);
    return psprintf(UINT64_FORMAT, hash);
}

// In a table that was made anew, as by a restore of it alone, only its place shows that a column is the same.
void check_not_moved(const TrackedTable &table, const ExcludedColumn &known, const snapshot::Source &source) {
    const int64 origin = strtoll(known.origin, nullptr, 10);
    const int position = pg::find_column(source.columns, known.name);
    if (origin == 0 || position < 0 || source.origins.contains(origin) ||
        pg::same(known.place, place_of(source, position)) ||
        runlog::table_of_origin(origin) == runlog::table_of_origin(source.origins[position]))
        return;
    ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
            errmsg("the excluded column \"%s\" in the source of %s may have been renamed", known.name,
                   table.target),
            errdetail("The source was made anew, and the column of that name is in another place."),
            errhint("Give scd2_track() the exclude_cols that apply now."));
}

void warn_of_lifted(const TrackedTable &table, const pg::Vec<ExcludedColumn> &now,
                    const pg::Columns &columns) {
    const pg::Strings names = now.map([](const ExcludedColumn &column) { return column.name; });
    for (const ExcludedColumn &before : table.excluded)
        if (!pg::contains(names, before.name) && pg::find_column(columns, before.name) >= 0)
            ereport(
                WARNING, errmsg("column \"%s\" is no longer excluded from %s", before.name, table.target),
                errhint("A definition replaces the earlier one whole. Repeat exclude_cols to keep it out."));
}

} // namespace

void as_defined(const Definition &definition, pg::Callback<void()> body) {
    Oid role;
    int flags;
    GetUserIdAndSecContext(&role, &flags);
    const int level = NewGUCNestLevel();
    // Unless it is named, the session's temporary schema comes first.
    pg::set_for_now("search_path", *pg::trim(definition.search_path)
                                       ? psprintf("%s, pg_temp", definition.search_path)
                                       : "pg_catalog, pg_temp");
    pg::set_for_now("TimeZone", definition.time_zone);
    SetUserIdAndSecContext(role, flags | SECURITY_LOCAL_USERID_CHANGE);
    body();
    SetUserIdAndSecContext(role, flags);
    AtEOXact_GUC(true, level);
}

void quietly(pg::Callback<void()> body) {
    const int level = NewGUCNestLevel();
    for (const char *setting : {"client_min_messages", "log_min_messages"})
        set_config_option(setting, "error", PGC_SUSET, PGC_S_SESSION, GUC_ACTION_SAVE, true, 0, false);
    body();
    AtEOXact_GUC(true, level);
}

void follow_excluded_columns(TrackedTable &table, Lost lost, MemoryContext lasting) {
    const char *list = table.definition->options.text("exclude_cols");
    if (!list && table.excluded.empty())
        return;
    const snapshot::Source source = snapshot::open_whole_source(source_of(table));
    // A name that was spelled like a column must read the same once that column is renamed.
    pg::Columns spellings =
        table.excluded.map([](const ExcludedColumn &known) { return pg::Column{known.excluded_as}; });
    spellings.append(source.columns);
    const pg::Strings given = list ? snapshot::parse_excluded(list, spellings) : pg::Strings();

    pg::Vec<ExcludedColumn> found;
    // Notes the column that is the known one, and the one that has its name.
    auto look_for = [&](const ExcludedColumn &known) {
        bool present = false;
        for (int i = 0; i < source.columns.size(); i++) {
            ExcludedColumn column{known.excluded_as, source.columns[i].name,
                                  psprintf(INT64_FORMAT, source.origins[i])};
            if (!pg::same(column.name, known.name) &&
                (source.origins[i] == 0 || !pg::same(column.origin, known.origin)))
                continue;
            present = true;
            column.place = place_of(source, i);
            if (std::ranges::none_of(found, [&](const ExcludedColumn &other) { return same(other, column); }))
                found.push(column);
        }
        return present;
    };
    for (const ExcludedColumn &known : table.excluded) {
        if (pg::contains(given, known.excluded_as) && !look_for(known) && lost == Lost::fails)
            refuse_lost(table, known.name);
        if (lost == Lost::fails)
            check_not_moved(table, known, source);
    }
    for (const char *name : given) {
        look_for({name, name, nullptr});
        auto is_it = [&](const ExcludedColumn &column) { return pg::same(column.excluded_as, name); };
        // Tracking a pattern again is no word on where one table's column has gone.
        if (std::ranges::none_of(found, is_it) &&
            (!is_pattern(*table.definition) || std::ranges::any_of(table.excluded, is_it)))
            refuse_lost(table, name);
    }

    if (std::ranges::equal(found, table.excluded, same))
        return;
    warn_of_lifted(table, found, source.columns);
    MemoryContext context = MemoryContextSwitchTo(lasting);
    table.excluded = found.map([](const ExcludedColumn &column) {
        return ExcludedColumn{pstrdup(column.excluded_as), pstrdup(column.name), pstrdup(column.origin),
                              pstrdup(column.place)};
    });
    table.changed = true;
    MemoryContextSwitchTo(context);
}

pg::NamedArguments call_for(const TrackedTable &table, bool dry_run, bool force) {
    pg::Strings excluded;
    for (const ExcludedColumn &column : table.excluded)
        if (!pg::contains(excluded, quote_identifier(column.name)))
            excluded.push(quote_identifier(column.name));
    return table.definition->options.with("source", source_of(table))
        .with("target", table.target)
        .with("job", table.definition->job)
        .with("exclude_cols", excluded.empty() ? nullptr : pg::join(excluded))
        .with("dry_run", dry_run ? "t" : nullptr)
        .with("force", force ? "t" : nullptr);
}

const char *describe(const ErrorData &error) {
    pg::Strings sentences{error.detail || error.hint ? psprintf("%s.", error.message) : error.message};
    for (const char *more : {error.detail, error.hint})
        if (more)
            sentences.push(more);
    return pg::join(sentences, " ");
}

} // namespace scd2::jobs
