// scd2_create_views(), and what its views call.
#include "lookup/settings.h"
#include "lookup/views/report.h"
#include "pg/arguments.h"
#include "pg/compat.h"
#include "pg/result_rows.h"
#include "pg/spi.h"
#include "pg/transaction.h"
#include "table/extension.h"
#include "table/lock.h"
#include "table/views/upkeep.h"

extern "C" {
#include "catalog/namespace.h"
#include "utils/varlena.h"
}

namespace scd2::lookup {
namespace {

using table::View;
using table::ViewKind;

const char *schema_name(const char *text, const char *what) {
    List *names = NIL;
    if (!text || !SplitIdentifierString(pstrdup(text), '.', &names) || list_length(names) != 1)
        ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                errmsg("%s is not the name of a schema", what),
                errhint("Give one name as in SQL, such as 'history' or '\"Sales History\"'."));
    return static_cast<const char *>(linitial(names));
}

// In order of name. An extension's own relations are left out.
pg::Vec<Oid> relations_in(Oid schema, const char *kinds) {
    pg::Result found{};
    pg::with_fixed_settings([&] {
        found = pg::run(R"(
            SELECT oid::int8 FROM pg_class AS c WHERE relnamespace = $1 AND strpos($2, relkind::text) > 0
              AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (c.tableoid, c.oid, 'e'))
            ORDER BY relname)",
                        {schema, kinds});
    });
    pg::Vec<Oid> relations;
    for (int64 row = 0; row < found.count; row++)
        relations.push(found.number(row, 0).value_or(0));
    return relations;
}

class Creation {
public:
    Creation(Oid history_schema, Oid view_schema, Oid source_schema, pg::ResultRows &result)
        : history_schema_(history_schema), view_schema_(view_schema), source_schema_(source_schema),
          owner_(table::anchor_views(history_schema, view_schema)), result_(result) {}

    void make_table_views() {
        for (Oid relid : relations_in(history_schema_, "rp")) {
            if (!table::is_history_table(relid))
                continue;
            if (!table::may_read_all(relid).value_or(false))
                add_row(name_for(relid), psprintf("you may not read all of %s", pg::relation_sql(relid)));
            else if (!table::has_layout(relid))
                add_row(name_for(relid),
                        psprintf("%s has not been taken over by a run", pg::relation_sql(relid)));
            else {
                table::lock_for_reading(relid);
                table::make_views(table::History::describe(relid), view_schema_, owner_,
                                  [&](const char *view, const char *obstacle) { add_row(view, obstacle); });
            }
        }
    }

    void make_reports() {
        table::as_view_owner(owner_, [&] {
            for (Oid original : relations_in(source_schema_, "vm"))
                if (!OidIsValid(history_view_for(original)))
                    make_report(original);
        });
    }

private:
    const char *name_for(Oid relid) const {
        return quote_qualified_identifier(get_namespace_name(view_schema_), get_rel_name(relid));
    }

    void add_row(const char *view, const char *obstacle, const char *note = nullptr) {
        table::warn_of_skipped_view(view, obstacle);
        result_.add({pg::text_value(view), pg::text_value(obstacle ? "skipped" : "done"),
                     pg::text_value(obstacle ? obstacle : note)});
    }

    // A source's history is the table of the same name.
    Oid history_view_for(Oid source) const {
        const Oid history = get_relname_relid(get_rel_name(source), history_schema_);
        for (const View &view : OidIsValid(history) ? table::views_of(history) : pg::Vec<View>())
            if (view.schema == view_schema_ && view.kind == ViewKind::as_of)
                return view.relid;
        return InvalidOid;
    }

    Oid past_of(Oid relid) {
        const char *sql = pg::relation_sql(relid);
        if (get_rel_namespace(relid) != source_schema_)
            ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
                    errmsg("it reads %s, which is outside source_schema", sql));
        if (Oid view = history_view_for(relid))
            return view;
        if (!table::stored_query(relid))
            ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
                    errmsg("it reads %s, which has no history", sql));
        if (made_.contains(relid))
            return get_relname_relid(get_rel_name(relid), view_schema_);
        if (!tried_.contains(relid))
            needed_first_ = relid;
        ereport(ERROR, errcode(ERRCODE_UNDEFINED_TABLE),
                errmsg("it reads %s, which was not made again", sql));
    }

    void make_report(Oid original) {
        check_stack_depth();
        if (tried_.contains(original))
            return;
        tried_.push(original);
        const char *name = get_rel_name(original);
        auto existing = [&] { return View::find(get_relname_relid(name, view_schema_)); };
        if (std::optional<View> view = existing();
            OidIsValid(get_relname_relid(name, view_schema_)) &&
            (!view || view->kind != ViewKind::report || view->owner != owner_))
            return add_row(name_for(original), "its name is taken");

        Report report{};
        auto make = [&] {
            report = report_of(original, [&](Oid relid) { return past_of(relid); });
            if (std::optional<View> view = existing(); !view)
                table::create_view(view_schema_, name, report.definition);
            else if (!view->has(report.definition))
                view->replace(report.definition);
        };
        // The views that it reads are made outside its own attempt, so that they last if that fails.
        const ErrorData *error = pg::attempt(make);
        for (; OidIsValid(needed_first_); error = pg::attempt(make))
            make_report(std::exchange(needed_first_, InvalidOid));
        if (error) {
            // What was made from an earlier form of the original must not pass for it.
            if (std::optional<View> view = existing())
                view->suspend();
            return add_row(name_for(original), error->message);
        }

        made_.push(original);
        if (!report.caveats.empty())
            ereport(WARNING, errmsg("view %s may not show only the past: %s", name_for(original),
                                    pg::join(report.caveats, "; ")));
        if (report.definition.security_invoker)
            report.caveats.push("its readers need SELECT on the views that it reads");
        add_row(name_for(original), nullptr,
                report.caveats.empty() ? nullptr : pg::join(report.caveats, "; "));
    }

    Oid history_schema_;
    Oid view_schema_;
    Oid source_schema_;
    Oid owner_;
    pg::ResultRows &result_;
    pg::Vec<Oid> tried_;
    pg::Vec<Oid> made_;
    Oid needed_first_ = InvalidOid; // a view that the last attempt found missing
};

} // namespace

SQL_FUNCTION(scd2_create_views) {
    table::Extension::current();
    const pg::Arguments arguments(fcinfo);
    const Oid history_schema =
        LookupExplicitNamespace(schema_name(arguments.text(0), "history_schema"), false);
    const char *views = schema_name(arguments.text(1), "view_schema");
    const char *source = arguments.text(2) ? schema_name(arguments.text(2), "source_schema") : nullptr;
    const Oid source_schema = source ? LookupExplicitNamespace(source, false) : InvalidOid;
    if (pg::same(views, source))
        ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                errmsg("view_schema is the same as source_schema"),
                errhint("The views take the names of the source's tables. Give them a schema of their own."));

    pg::ResultRows result(fcinfo);
    pg::with_spi([&] {
        if (!OidIsValid(get_namespace_oid(views, true)))
            pg::run(psprintf("CREATE SCHEMA %s", quote_identifier(views)));
        Creation creation(history_schema, get_namespace_oid(views, false), source_schema, result);
        creation.make_table_views();
        if (source)
            creation.make_reports();
    });
    return 0;
}

// The moment of scd2.as_of, in the type of the first argument. A scan asks for it at every row.
SQL_FUNCTION(scd2_view_time) {
    FmgrInfo *function = fcinfo->flinfo;
    if (!function->fn_extra) {
        const Oid type = get_fn_expr_rettype(function);
        const char *zone = pg::Arguments(fcinfo).text(1);
        const pg::TimeScale scale{type, zone ? pg_tzset(zone) : nullptr};
        if (!scale.zone || (type != TIMESTAMPOID && type != TIMESTAMPTZOID))
            ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                    errmsg("invalid arguments for an internal function of scd2"));
        auto *time = pg::allocate<Timestamp>(1, function->fn_mcxt);
        // The clock, not now(): that would miss a run made earlier in this transaction.
        *time = *pg::trim(views_as_of) ? scale.parse(views_as_of, "scd2.as_of")
                                       : scale.from_instant(GetCurrentTimestamp());
        function->fn_extra = time;
    }
    PG_RETURN_TIMESTAMP(*static_cast<Timestamp *>(function->fn_extra));
}

} // namespace scd2::lookup
