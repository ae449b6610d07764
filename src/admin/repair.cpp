// scd2_repair(). docs/operating.md states the rules.
#include "rules/repair.h"
#include "admin/call.h"
#include "admin/ids.h"
#include "admin/validate.h"
#include "pg/transaction.h"
#include "store/key_json.h"
#include "table/adopt.h"
#include "table/cluster.h"
#include "table/guard.h"
#include "table/lock.h"

extern "C" {
#include "commands/defrem.h"
#include "utils/datum.h"
}

namespace scd2::admin {
namespace {

struct Mend : rules::Mend {
    store::Address address;
    bool start_was_anothers = false;
};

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
        table::cluster().place_new_table(
            DatumGetObjectId(DirectFunctionCall1(regclassin, CStringGetDatum(name))), {}, nullptr);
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
    Repair(store::Scan &versions, store::Edits &edits, pg::ResultRows &result)
        : versions_(versions), edits_(edits), result_(result), json_(versions.key),
          id_of_(versions.key.values(), versions.history.scale.type,
                 versions.history.layout.ids_reserved_until),
          ids_(versions.key), names_(name_columns(versions.key), work_mem) {}

    void plan() {
        versions_.each_version({.keys = find_suspects(versions_, false), .addresses = true},
                               [&](const Version &version, bool last) {
                                   add(version);
                                   if (last)
                                       mend_periods(version.key.are_null(versions_.key.size()));
                               });
        names_.end();
        ids_.each([&](NullableDatum id, bool repeated, pg::Values key, const Mend &mend) {
            keep(key, mend, id, repeated);
        });
    }

private:
    static pg::Columns name_columns(const table::Key &key) {
        pg::Columns columns = key.values();
        columns.push({"id", TEXTOID});
        return columns;
    }

    // A key may have millions of versions, so only their periods stay in memory.
    void add(const Version &version) {
        const store::Address &address = version.address;
        mends_.push({{version.period,
                      version.updated_at,
                      {address.partition, ItemPointerGetBlockNumber(&address.row), address.row.ip_posid}},
                     address});
        pg::Values(names_.blank()).assign(version.key, versions_.key.size());
        pg::set(names_.blank(), versions_.key.size(), version.id);
        names_.add(names_.blank());
    }

    void mend_periods(bool null_key) {
        const size_t count = mends_.size();
        std::span pointers(pg::allocate<rules::Mend *>(3 * count), 3 * count);
        std::ranges::transform(mends_, pointers.begin(), [](Mend &mend) { return &mend; });
        rules::repair(pointers.first(count), null_key, pointers.subspan(count));
        // A version that moves keeps its id, which may be the usual one of a version that needs another.
        pg::Vec<Timestamp> vacated;
        for (const Mend &mend : mends_)
            if (!mend.removal && mend.stored.dated && mend.moves())
                vacated.push(mend.stored.start);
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
    void settle(const Mend &mend, pg::Values name) {
        if (mend.removal) {
            edits_.remove({.id = name[versions_.key.size()], .address = mend.address});
            return report("remove", name, mend, psprintf("is removed: %s", mend.removal));
        }
        if (mend.mended != mend.stored)
            report(mend.moves()       ? "move_start"
                   : mend.stored.open ? "close"
                                      : "shorten",
                   name, mend, psprintf("becomes %s", describe(versions_.history, mend.mended)));
        ids_.add(name[versions_.key.size()], name, mend, mend.moves());
    }

    void keep(pg::Values key, const Mend &mend, NullableDatum id, bool repeated) {
        store::Change change;
        if (mend.moves())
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
            edits_.change({.id = id, .address = mend.address}, change);
    }

    void report(const char *action, pg::Values key, const Mend &mend, const char *fate) {
        result_.add(
            {pg::text_value(action), json_(key),
             pg::text_value(psprintf("version %s %s", describe(versions_.history, mend.stored), fate)),
             pg::text_value(edits_.copy_into)});
    }

    store::Scan &versions_;
    store::Edits &edits_;
    pg::ResultRows &result_;
    store::KeyJson json_;
    store::VersionId id_of_;
    IdSorter<Mend> ids_;
    pg::Vec<Mend> mends_; // of the key in hand
    exec::Spool names_;
    pg::Scratch scratch_;
};

// By a wrong key, sound versions look like faults.
void check_key_is_real(const table::History &history, const table::Key &key, const store::Edits &edits,
                       table::Guard &guard) {
    if (edits.removed > 0 && !table::has_rows(history, edits.removed))
        return guard.trip(psprintf("the repair would remove every version of %s", history.sql),
                          "Check the key and the meta columns.");
    if ((history.adopted && edits.changed + edits.removed == 0) ||
        !table::has_rows(history, table::least_keys - 1))
        return;
    for (int column : key.columns_used())
        if (const char *name = key.columns[column].name; !table::has_values(history.sql, name))
            return guard.trip(psprintf("key column \"%s\" is NULL throughout %s", name, history.sql),
                              "Check the key.");
}

void repair(Call &call) {
    const auto options = table::LayoutOptions::from(call.arguments);
    table::History history = call.open_target(ACL_UPDATE | ACL_DELETE, options);
    table::check_sees_all_rows(history.relid);
    LoggedCall logged("repair", history, call);
    const table::Key key = history.key(options.key);
    store::Edits edits = call.edits(history, key);
    if (!call.dry_run)
        logged.journal(key).watch(edits, false);
    edits.copy_into = call.dry_run ? nullptr : name_for_copies(history.relid);

    pg::with_new_snapshot([&] {
        store::Scan versions(history, key);
        Repair(versions, edits, *call.result).plan();
        table::Guard guard{call.arguments.flag("force"), call.dry_run};
        check_key_is_real(history, key, edits, guard);
        if (guard.was_forced)
            logged.run.alerts.push("forced");
        if (!call.dry_run && edits.changed + edits.removed > 0) {
            create_table_for_copies(history, edits.copy_into);
            store::apply(edits, versions.progress);
        }
        logged.finish(edits.changed, edits.removed);
    });
    edits.end();
}

} // namespace
} // namespace scd2::admin

SQL_FUNCTION(scd2_repair) {
    return scd2::admin::Call::run(fcinfo, scd2::admin::repair);
}
