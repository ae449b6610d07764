// scd2_undo(). A run's boundaries leave each key's timeline, and what held before them holds on.
#include "admin/call.h"
#include "admin/edits.h"
#include "admin/past_run.h"
#include "pg/transaction.h"
#include "table/extension.h"
#include "table/lock.h"

extern "C" {
#include "access/relation.h"
#include "utils/acl.h"
}

namespace scd2::admin {
namespace {

struct Tally {
    int64 removed = 0;
    int64 extended = 0;
    int64 reopened = 0;
    int64 merged = 0;
};

// Walks along one key's versions.
class Rewrite {
public:
    Rewrite(Edits &edits, Tally &tally, const pg::Vec<pg::Equality> &compared, bool overwrites)
        : edits_(edits), tally_(tally), compared_(compared), overwrites_(overwrites) {}

    // The flags say which of the version's boundaries the run made.
    void visit(const Version &version, bool made_start, bool made_end) {
        if (made_start)
            return absorb(version, made_end, tally_.removed);
        if (end_is_loose_)
            extend_to(version.period.start, false);
        if (!disturbed_)
            return keep(version, made_end, nullptr);

        bool follows = kept_ && period_.end == version.period.start;
        bool follows_live = follows && !kept_->tombstone;
        end_is_loose_ = follows;
        if (version.tombstone && !follows_live)
            absorb(version, made_end, follows ? tally_.merged : tally_.removed);
        else if (version.tombstone)
            keep(version, made_end, row_); // it holds the last values before the deletion
        else if (follows_live && equal(*kept_, version))
            merge(version, made_end);
        else
            keep(version, made_end, nullptr);
    }

    void finish() {
        if (end_is_loose_)
            extend_to(DT_NOEND, true);
        write_kept();
    }

private:
    // Removes the version. If the kept one led up to it, that takes over its period.
    void absorb(const Version &version, bool made_end, int64 &count) {
        count++;
        edits_.remove(version.address);
        disturbed_ = true;
        if (!end_is_loose_)
            return;
        extend_to(version.period.end, version.period.open);
        // A key that is still deleted cannot be deleted again.
        end_is_loose_ = made_end || kept_->tombstone;
    }

    void merge(const Version &version, bool made_end) {
        tally_.merged++;
        // Where columns are overwritten or filled, the later row has the values that count.
        edits_.remove(overwrites_ ? std::exchange(row_, &version)->address : version.address);
        extend_to(version.period.end, version.period.open);
        end_is_loose_ = disturbed_ = made_end;
    }

    void extend_to(Timestamp end, bool open) {
        period_.end = std::max(period_.end, end);
        period_.open |= open;
    }

    void keep(const Version &version, bool made_end, const Version *donor) {
        write_kept();
        kept_ = row_ = &version;
        donor_ = donor;
        period_ = version.period;
        end_is_loose_ = disturbed_ = made_end;
    }

    void write_kept() {
        if (!kept_ || (period_ == kept_->period && !donor_))
            return;
        if (period_ != kept_->period)
            (period_.open ? tally_.reopened : tally_.extended)++;
        Edits::Change change{.reopen = period_.open && !row_->period.open,
                             .values = donor_ ? donor_->values + compared_.size() : nullptr};
        if (!period_.open && period_.end != row_->period.end)
            change.end = period_.end;
        if (row_ != kept_) {
            change.id = kept_->id.isnull ? std::nullopt : std::optional(kept_->id.value);
            change.start = period_.start;
            change.updated_at = kept_->updated_at;
        }
        edits_.change(row_->address, change);
    }

    bool equal(const Version &a, const Version &b) const {
        for (int i = 0; i < compared_.size(); i++)
            if (!compared_[i](a.values[i], b.values[i]))
                return false;
        return true;
    }

    Edits &edits_;
    Tally &tally_;
    const pg::Vec<pg::Equality> &compared_;
    bool overwrites_;

    const Version *kept_ = nullptr;  // the last version that stays
    const Version *row_ = nullptr;   // the one whose row will hold it
    Period period_{};                // its period from now on
    const Version *donor_ = nullptr; // the version whose values it takes, if any
    bool end_is_loose_ = false;      // whether it lasts until the next boundary that stays
    bool disturbed_ = false;         // whether the next version gets another predecessor
};

// The table's columns that have these names. If one has been renamed, any column may be it.
pg::Columns columns_named(const table::History &history, const pg::Strings &names) {
    bool all_found = std::ranges::all_of(
        names, [&](const char *name) { return pg::find_column(history.all_columns, name) >= 0; });
    pg::Columns columns;
    for (const pg::Column &column : history.columns())
        if ((!all_found || pg::contains(names, column.name)) &&
            !get_attgenerated(history.relid, get_attnum(history.relid, column.name)))
            columns.push(column);
    return columns;
}

// The columns that runs store. One that the table fills by itself, such as a surrogate key, is not taken for
// a renamed one.
pg::Columns stored_columns(const table::History &history, const pg::Strings &names) {
    Relation relation = relation_open(history.relid, NoLock);
    pg::Columns columns;
    for (const pg::Column &column : columns_named(history, names)) {
        const auto *attribute =
            TupleDescAttr(RelationGetDescr(relation), get_attnum(history.relid, column.name) - 1);
        if (pg::contains(names, column.name) || !(attribute->atthasdef || attribute->attidentity))
            columns.push(column);
    }
    relation_close(relation, NoLock);
    return columns;
}

KeySet find_touched_keys(Versions &versions, const PastRun &run, const table::LastingHash &hash_of) {
    KeySet touched(run.changes);
    versions.skim([&](const TupleTableSlot *key, const Period &period, NullableDatum) {
        uint64 hash = run.needs_keys() ? hash_of(key) : 0;
        if (run.made(period.start, {&hash, 1}) || run.made(period.end, {&hash, 1}))
            touched.add(versions.hash(key));
    });
    return touched;
}

Tally plan(Versions &versions, const PastRun &run, const pg::Columns &stored, Edits &edits) {
    const table::LastingHash hash_of(versions.key.values());
    const KeySet touched = find_touched_keys(versions, run, hash_of);
    const pg::Columns compared = columns_named(versions.history, run.compared_columns);
    const auto equalities = compared.map([](const pg::Column &column) { return pg::Equality(column); });

    Tally tally;
    auto rewrite_key = [&](const TupleTableSlot *, std::span<Version> of_key) {
        pg::Vec<uint64> hashes;
        for (const Version &version : of_key)
            hashes.push_once(hash_of(versions.key_of(version)));
        // Where dbt left overlaps, the version that a run closed is the last to end.
        std::ranges::sort(of_key, {}, [](const Version &version) {
            return std::pair(version.period.end, version.period.start);
        });
        Rewrite rewrite(edits, tally, equalities, run.overwrites);
        for (const Version &version : of_key)
            if (version.period.is_sound())
                rewrite.visit(version, run.made(version.period.start, hashes),
                              run.made(version.period.end, hashes));
        rewrite.finish();
    };
    pg::Columns columns;
    columns.append(compared);
    columns.append(stored);
    versions.each_key({.keys = &touched, .addresses = true, .columns = columns}, rewrite_key);
    return tally;
}

void undo(FunctionCallInfo call, ResultRows &result) {
    pg::Arguments arguments(call);
    bool dry_run = arguments.flag(2);
    table::History history = open_target(arguments, dry_run ? ACL_NO_RIGHTS : ACL_UPDATE | ACL_DELETE);
    table::check_sees_all_rows(history.relid);
    if (table::may_read_all(history.relid) != true)
        aclcheck_error(ACLCHECK_NO_PRIV, OBJECT_TABLE, get_rel_name(history.relid));
    check_adopted(history);
    LoggedCall logged("undo", history, call, dry_run);
    // A copy of a table carries the id of the original, but has no share in its runs.
    if (!logged.memory.logged_at)
        history.layout.id = table::new_layout_id();
    table::Key key = history.key();

    pg::with_new_snapshot([&] {
        std::optional<Datum> given = arguments.value(1);
        PastRun run(history, given ? std::optional(DatumGetInt64(*given)) : std::nullopt);
        Versions versions(history, key);
        pg::Strings names = logged.memory.source_columns;
        names.append(run.compared_columns);
        const pg::Columns stored = stored_columns(history, names);
        Edits edits(history, stored);
        Tally tally = plan(versions, run, stored, edits);
        if (!dry_run) {
            edits.apply();
            logged.memory.observed_at.reset(); // the next call finds it in the log
            logged.memory.written_at = run.written_at_without();
            run.mark_undone(logged.finish(edits.changed(), edits.removed()));
        }
        edits.end();
        result.add({pg::nullable(run.id), pg::nullable(tally.removed), pg::nullable(tally.extended),
                    pg::nullable(tally.reopened), pg::nullable(tally.merged)});
    });
}

} // namespace
} // namespace scd2::admin

SQL_FUNCTION(scd2_undo) {
    scd2::table::Extension::current();
    scd2::admin::ResultRows result(fcinfo);
    scd2::pg::with_spi([&] { scd2::admin::undo(fcinfo, result); });
    return 0;
}
