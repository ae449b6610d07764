// scd2_repair(). docs/operating.md states the rules.
#include "admin/call.h"
#include "admin/edits.h"
#include "admin/ids.h"
#include "admin/suspects.h"
#include "pg/transaction.h"
#include "table/adopt.h"
#include "table/extension.h"
#include "table/guard.h"
#include "table/lock.h"
#include "table/version_id.h"

extern "C" {
#include "commands/defrem.h"
#include "utils/datum.h"
}

namespace scd2::admin {
namespace {

// What is to become of one version.
struct Mend {
    Address address;
    std::optional<Timestamp> updated_at;
    Period stored;
    Period mended;
    const char *removal; // why it goes, if it does
    bool start_was_anothers = false;
};

Mend examine(const Version &version, bool null_key) {
    Mend mend{version.address, version.updated_at, version.period, version.period, nullptr};
    if (!mend.mended.dated && version.updated_at) {
        mend.mended.start = *version.updated_at;
        mend.mended.dated = true;
    }
    if (null_key)
        mend.removal = "it has no key";
    else if (!mend.mended.dated)
        mend.removal = "it has no start";
    else if (!mend.mended.is_sound())
        mend.removal = "it does not start before it ends";
    return mend;
}

// Of versions with one start, the first in this order keeps it: the shortest, the newest, the last stored.
bool precedes(const Mend *a, const Mend *b) {
    return std::tuple(a->mended.start, a->mended.end, b->updated_at, b->address.position()) <
           std::tuple(b->mended.start, b->mended.end, a->updated_at, a->address.position());
}

// Lets a version that has lost its start keep what is left of its period after all that start within it.
void place_in_rest(Mend &mend, pg::Vec<Mend *> &placed) {
    auto start_of = [](const Mend *other) { return other->mended.start; };
    int position = std::ranges::lower_bound(placed, mend.mended.end, {}, start_of) - placed.begin();
    Timestamp free_from = position > 0 ? placed[position - 1]->mended.end : DT_NOBEGIN;
    if (free_from >= mend.mended.end) {
        mend.removal = "another version holds its period";
        return;
    }
    mend.mended.start = std::max(mend.mended.start, free_from);
    placed.push(&mend);
    std::rotate(placed.begin() + position, placed.end() - 1, placed.end());
}

// Gives the versions, each of which is sound by itself, periods that do not overlap.
void separate(pg::Vec<Mend *> &mends) {
    std::ranges::sort(mends, precedes);
    // The key is live, so its newest open version must stay open even if a closed one starts later.
    Timestamp current_start = DT_NOBEGIN;
    for (const Mend *mend : mends)
        if (mend->mended.open)
            current_start = mend->mended.start;

    pg::Vec<Mend *> placed;
    pg::Vec<Mend *> displaced;
    for (Mend *mend : mends) {
        Period &period = mend->mended;
        Period *previous = placed.empty() ? nullptr : &placed[placed.size() - 1]->mended;
        bool overtaken = period.open && period.start == current_start &&
                         mends[mends.size() - 1]->mended.start > period.start;
        if (overtaken || (previous && previous->start == period.start)) {
            displaced.push(mend);
            continue;
        }
        if (previous && previous->end > period.start) {
            previous->end = period.start;
            previous->open = false;
        }
        placed.push(mend);
    }
    std::ranges::sort(displaced, [](const Mend *a, const Mend *b) {
        if (a->mended.end != b->mended.end)
            return a->mended.end < b->mended.end;
        return a->mended.start != b->mended.start ? a->mended.start > b->mended.start : precedes(a, b);
    });
    for (Mend *mend : displaced)
        place_in_rest(*mend, placed);
}

// A free name beside the table. Each repair has its own, so its columns are always the table's.
const char *name_for_copies(Oid relid) {
    Oid schema = get_rel_namespace(relid);
    return quote_qualified_identifier(
        get_namespace_name_or_temp(schema),
        ChooseRelationName(get_rel_name(relid), nullptr, "before_repair", schema, false));
}

void create_table_for_copies(const table::History &history, const char *name) {
    pg::run(psprintf("CREATE TABLE %s AS TABLE %s WITH NO DATA", name, history.sql));
    if (history.distribution)
        citus::join_distributed_schema(
            DatumGetObjectId(DirectFunctionCall1(regclassin, CStringGetDatum(name))));
    // Under a publication of all tables, nobody could otherwise be erased from it.
    pg::run(psprintf("ALTER TABLE %s REPLICA IDENTITY FULL", name));
    pg::with_fixed_settings([&] {
        // Default privileges may have opened it to roles that cannot read the history.
        pg::Result grantees = pg::run(R"(
            SELECT DISTINCT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
            FROM pg_class, aclexplode(relacl) WHERE oid = $1::regclass AND grantee <> relowner)",
                                      {name});
        if (grantees.count > 0)
            pg::run(psprintf("REVOKE ALL ON %s FROM %s", name, pg::join(grantees.texts(0))));
        // A superuser's table would stop the owner's pg_dump.
        if (superuser())
            pg::run(psprintf("ALTER TABLE %s OWNER TO %s", name,
                             pg::run("SELECT relowner::regrole FROM pg_class WHERE oid = $1", {history.relid})
                                 .text(0, 0)));
    });
}

class Repair {
public:
    Repair(Versions &versions, ResultRows &result, const char *copies)
        : edits(versions.history), versions_(versions), result_(result), copies_(copies),
          id_of_(versions.key.values(), versions.history.scale.type,
                 versions.history.layout.ids_reserved_until),
          ids_(versions.key), names_(name_columns(versions.key), work_mem) {}

    void plan() {
        versions_.each_version({.keys = find_suspects(versions_, false), .addresses = true},
                               [&](const TupleTableSlot *key, const Version &version, bool last) {
                                   add(key, version);
                                   if (last)
                                       mend_periods();
                               });
        names_.end();
        ids_.each([&](NullableDatum id, bool repeated, const TupleTableSlot *key, const Mend &mend) {
            keep(key, mend, id, repeated);
        });
    }

    Edits edits;

private:
    static pg::Columns name_columns(const table::Key &key) {
        pg::Columns columns = key.values();
        columns.push({"id", TEXTOID});
        return columns;
    }

    // A key may have millions of versions, so only their periods stay in memory.
    void add(const TupleTableSlot *key, const Version &version) {
        mends_.push(examine(version, versions_.is_null(key)));
        for (int i = 0; i < versions_.key.size(); i++)
            pg::set(names_.blank(), i, pg::get(key, i));
        pg::set(names_.blank(), versions_.key.size(), version.id);
        names_.add(names_.blank());
    }

    void mend_periods() {
        pg::Vec<Mend *> sound;
        for (Mend &mend : mends_)
            if (!mend.removal)
                sound.push(&mend);
        separate(sound);
        // A version that moves keeps its id, which may be the usual one of a version that needs another.
        pg::Vec<Timestamp> vacated;
        for (const Mend *mend : sound)
            if (mend->stored.dated && moves(*mend))
                vacated.push(mend->stored.start);
        std::ranges::sort(vacated);
        for (Mend &mend : mends_)
            scratch_.use([&] {
                CHECK_FOR_INTERRUPTS();
                mend.start_was_anothers = std::ranges::binary_search(vacated, mend.mended.start);
                settle(mend, names_.next());
            });
        mends_.clear();
        names_.clear();
    }

    // `name` is the version's key and id.
    void settle(const Mend &mend, const TupleTableSlot *name) {
        if (mend.removal) {
            edits.remove(mend.address);
            return report("remove", name, mend, psprintf("is removed: %s", mend.removal));
        }
        if (mend.mended != mend.stored)
            report(moves(mend)        ? "move_start"
                   : mend.stored.open ? "close"
                                      : "shorten",
                   name, mend, psprintf("becomes %s", versions_.describe(mend.mended)));
        ids_.add(pg::get(name, versions_.key.size()), name, mend, moves(mend));
    }

    void keep(const TupleTableSlot *key, const Mend &mend, NullableDatum id, bool repeated) {
        Edits::Change change;
        if (moves(mend))
            change.start = mend.mended.start;
        if (id.isnull || repeated) {
            Datum right = id_of_(key, mend.mended.start);
            if (id.isnull || !datum_image_eq(id.value, right, false, -1)) {
                change.id = mend.start_was_anothers ? DirectFunctionCall1(md5_text, right) : right;
                report("new_id", key, mend, psprintf("gets the id %s", pg::string_of(*change.id)));
            }
        }
        if (mend.mended.end != mend.stored.end)
            change.end = mend.mended.end;
        if (change.id || change.start || change.end)
            edits.change(mend.address, change);
    }

    static bool moves(const Mend &mend) {
        return !mend.stored.dated || mend.mended.start != mend.stored.start;
    }

    void report(const char *action, const TupleTableSlot *key, const Mend &mend, const char *fate) {
        result_.add({text_value(action), versions_.json(key),
                     text_value(psprintf("version %s %s", versions_.describe(mend.stored), fate)),
                     text_value(copies_)});
    }

    Versions &versions_;
    ResultRows &result_;
    const char *copies_;
    table::VersionId id_of_;
    IdSorter<Mend> ids_;
    pg::Vec<Mend> mends_; // of the key in hand
    pg::Spool names_;
    pg::Scratch scratch_;
};

// By a wrong key, sound versions look like faults.
void check_key_is_real(const table::History &history, const table::Key &key, const Edits &edits,
                       table::Guard &guard) {
    auto has_more_than = [&](int64 rows) {
        return pg::run(psprintf("SELECT FROM %s OFFSET $1 LIMIT 1", history.sql), {rows}).count > 0;
    };
    if (edits.removed() > 0 && !has_more_than(edits.removed()))
        return guard.trip(psprintf("the repair would remove every version of %s", history.sql),
                          "Check the key and the meta columns.");
    if ((history.adopted && edits.changed() + edits.removed() == 0) || !has_more_than(table::least_keys - 1))
        return;
    for (int column : key.columns_used())
        if (const char *name = key.columns[column].name; !table::has_values(history.sql, name))
            return guard.trip(psprintf("key column \"%s\" is NULL throughout %s", name, history.sql),
                              "Check the key.");
}

void repair(FunctionCallInfo call, ResultRows &result) {
    pg::Arguments arguments(call);
    bool dry_run = arguments.flag(2);
    auto options = table::LayoutOptions::from(arguments, 1, 3);
    table::History history =
        open_target(arguments, dry_run ? ACL_NO_RIGHTS : ACL_UPDATE | ACL_DELETE, options);
    table::check_sees_all_rows(history.relid);
    LoggedCall logged("repair", history, call, dry_run);
    table::Key key = history.key(options.key);
    const char *copies = dry_run ? nullptr : name_for_copies(history.relid);

    pg::with_new_snapshot([&] {
        Versions versions(history, key);
        Repair repair(versions, result, copies);
        repair.plan();
        Edits &edits = repair.edits;
        table::Guard guard{arguments.flag(6), dry_run};
        check_key_is_real(history, key, edits, guard);
        if (guard.was_forced)
            logged.run.alerts.push("forced");
        if (!dry_run && edits.changed() + edits.removed() > 0) {
            create_table_for_copies(history, copies);
            edits.copy_into(copies);
            edits.apply();
        }
        logged.finish(edits.changed(), edits.removed());
        edits.end();
    });
}

} // namespace
} // namespace scd2::admin

SQL_FUNCTION(scd2_repair) {
    scd2::table::Extension::current();
    scd2::admin::ResultRows result(fcinfo);
    scd2::pg::with_spi([&] { scd2::admin::repair(fcinfo, result); });
    return 0;
}
