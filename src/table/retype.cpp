#include "table/retype.h"

#include "pg/evaluate.h"
#include "pg/settings.h"
#include "pg/spi.h"
#include "pg/transaction.h"

extern "C" {
#include "commands/defrem.h"
#include "parser/parse_coerce.h"
}

namespace scd2::table {
namespace {

// A time gains or loses its zone by the layout's.
const char *cast_sql(const History &history, const char *value, Oid from, const pg::Column &to) {
    const char *type = pg::type_sql(to.type, to.typmod);
    auto zoneless = [](Oid time) { return time == TIMESTAMPOID || time == DATEOID; };
    if ((zoneless(from) && to.type == TIMESTAMPTZOID) || (from == TIMESTAMPTZOID && zoneless(to.type)))
        return psprintf("(%s%s AT TIME ZONE %s)::%s", value, from == DATEOID ? "::timestamp" : "",
                        quote_literal_cstr(pg_get_timezone_name(history.layout.zone)), type);
    const bool casts = can_coerce_type(1, &from, &to.type, COERCION_EXPLICIT);
    return psprintf("%s%s::%s", value, casts ? "" : "::text", type);
}

bool keeps_every_value(const History &history, const pg::Column &stored, const pg::Column &wanted) {
    const char *name = quote_identifier(stored.name);
    const char *back = cast_sql(history, cast_sql(history, name, stored.type, wanted), wanted.type, stored);
    const pg::Equality equal(stored);
    auto compare = [&] {
        pg::Select(psprintf("SELECT %s, %s FROM %s", name, back, history.sql))
            .stream([&](TupleTableSlot *row) {
                slot_getallattrs(row);
                if (!equal(pg::get(row, 0), pg::get(row, 1)))
                    ereport(ERROR, errcode(ERRCODE_DATA_EXCEPTION), errmsg("a value would change"));
            });
    };
    return !pg::attempt([&] { pg::with_new_snapshot([&] { pg::with_fixed_settings(compare); }); });
}

const char *spare_name(const History &history, const char *name) {
    const char *spare = makeObjectName(name, nullptr, "old");
    for (int number = 2; pg::find_column(history.all_columns, spare) >= 0; number++)
        spare = makeObjectName(name, nullptr, psprintf("old%d", number));
    return spare;
}

const char *remedy(const History &history, const pg::Column &stored, const pg::Column &wanted, bool blocked) {
    const int position = pg::find_column(history.columns(), stored.name);
    bool in_key = false;
    if (history.adopted) {
        const Key key = history.key();
        in_key = key.columns_used().contains(position);
        // An expression would mean something else, if anything.
        blocked |= in_key && (key.plain_columns().size() < key.size() || history.distribution);
    }
    if (!blocked && keeps_every_value(history, stored, wanted))
        return psprintf(", or convert the history: ALTER TABLE %s %s;", history.sql,
                        retype_sql(history, stored, wanted));
    if (in_key)
        return ".";
    return psprintf(", or keep its past in a column of its own: ALTER TABLE %s RENAME COLUMN %s TO %s;",
                    history.sql, quote_identifier(stored.name),
                    quote_identifier(spare_name(history, stored.name)));
}

} // namespace

const char *retype_sql(const History &history, const pg::Column &stored, const pg::Column &wanted) {
    const char *name = quote_identifier(stored.name);
    return psprintf("ALTER COLUMN %s TYPE %s%s USING %s", name, pg::type_sql(wanted.type, wanted.typmod),
                    pg::collate_sql(wanted.collation), cast_sql(history, name, stored.type, wanted));
}

void refuse_unrelated_type(const History &history, const pg::Column &stored, const pg::Column &source,
                           const pg::Column &wanted, bool blocked) {
    const char *otherwise = remedy(history, stored, wanted, blocked);
    ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
            errmsg("column \"%s\" is of type %s in the source but %s in %s", source.name,
                   pg::type_name(source), pg::type_name(stored), history.sql),
            errhint("Cast it in the source query%s", otherwise));
}

} // namespace scd2::table
