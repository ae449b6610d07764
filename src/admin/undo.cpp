// scd2_undo(). It drops the boundaries that a call added to each key's timeline, and puts back those that it
// removed.
#include "admin/call.h"
#include "pg/transaction.h"
#include "runlog/past_run.h"
#include "store/timeline.h"
#include "table/adopt.h"
#include "table/guard.h"

extern "C" {
#include "access/relation.h"
}

namespace scd2::admin {
namespace {

using Kind = store::Timeline::Kind;

// The table's columns that have these names. If one has been renamed, any column may be it, except one that
// the table fills by itself, such as a surrogate key.
pg::Columns stored_columns(const table::History &history, const pg::Strings &names) {
    const bool all_found = std::ranges::all_of(
        names, [&](const char *name) { return pg::find_column(history.all_columns, name) >= 0; });
    Relation relation = relation_open(history.relid, NoLock);
    pg::Columns columns;
    for (const pg::Column &column : history.columns()) {
        const auto *attribute =
            TupleDescAttr(RelationGetDescr(relation), get_attnum(history.relid, column.name) - 1);
        if (pg::contains(names, column.name) ? !attribute->attgenerated
                                             : !all_found && !attribute->atthasdef && !attribute->attidentity)
            columns.push(column);
    }
    relation_close(relation, NoLock);
    return columns;
}

// Empty means all.
pg::Vec<Kind> read_kinds(const char *list) {
    if (!list)
        return {};
    const pg::Vec<Kind> kinds = pg::parse_list(list, {}, "changes").map([](const char *word) {
        return static_cast<Kind>(pg::parse_word(word, {"insert", "update", "delete"}, "changes"));
    });
    if (kinds.empty())
        ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("changes is empty"),
                errhint("List some of insert, update and delete, or leave it out to undo all."));
    return kinds;
}

class Undo {
public:
    Undo(const runlog::PastRun &run, const pg::Vec<Kind> &kinds, Timestamp pruned_until,
         int first_self_filled, store::Edits &edits)
        : run_(run), kinds_(kinds), pruned_until_(pruned_until), edits_(edits), columns_(edits.shape.columns),
          first_self_filled_(first_self_filled), scan_(edits.history, edits.key),
          hash_of_(edits.key.values()), keys_(run.boundaries) {
        for (const pg::Column &column : stored_columns(edits.history, run.compared_columns))
            if (const int position = pg::find_column(columns_, column.name); position >= 0)
                compared_.push({position, pg::Equality(column)});
    }

    void plan() {
        store::KeySet event_keys(run_.boundaries);
        scan_.skim([&](pg::Values key, const Period &period, NullableDatum) {
            uint64 hash = run_.needs_keys() ? hash_of_(key) : 0;
            if (run_.made(period.start, {&hash, 1}) || run_.made(period.end, {&hash, 1})) {
                keys_.add(scan_.hash(key));
                event_keys.add(event_hash_of_(key));
            }
        });
        if (!run_.backdated && !event_keys.empty())
            runlog::each_event(
                edits_.history, rules::minus_infinity,
                [&](const runlog::Entry &event) {
                    if (event.flag == runlog::log_event && event_keys.may_hold(event.key))
                        later_events_.push({event.key, event.time});
                },
                run_.id);
        std::ranges::sort(later_events_);
        auto add_kept = [&](store::VersionSort &versions) { sort_kept(versions); };
        if (run_.edited_past)
            sequels_.emplace(edits_.history, run_.id, columns_);
        const pg::Callback<void(store::VersionSort &)> more = add_kept;
        scan_.each_key({.keys = &keys_, .addresses = true, .columns = columns_, .more = &more},
                       [&](std::span<Version> versions) { plan_key(versions); });
        for (int i = 0; i < columns_.size(); i++)
            if (was_unreadable_[i])
                ereport(
                    WARNING,
                    errmsg("some kept values of column \"%s\" are not valid for its present type",
                           columns_[i].name),
                    errdetail(
                        "A version that is still there keeps its value, and one that comes back has NULL. "
                        "None comes back without its key."));
    }

    pg::Progress &progress() { return scan_.progress; }

    store::Tally tally;
    int64 found = 0; // of the run's boundaries

private:
    // A kept boundary travels as a version that is not stored. It is open unless it is a gap, and its end is
    // the start of the last version that the run left to its key, if any.
    void sort_kept(store::VersionSort &versions) {
        table::KeyReader key_of(edits_.key, columns_);
        const pg::Columns key_inputs = edits_.key.inputs();
        runlog::each_kept_version(
            edits_.history, columns_, run_.id, run_.id, [&](const runlog::KeptVersion &kept) {
                for (int i : kept.unreadable)
                    was_unreadable_[i] = true;
                if (std::ranges::any_of(kept.unreadable, [&](int i) {
                        return pg::find_column(key_inputs, columns_[i].name) >= 0;
                    }))
                    return;
                exec::Row row = exec::Row::of(kept.version.values);
                Version version = kept.version;
                version.key = key_of(row);
                version.period = {kept.entry.time, kept.survivor.value_or(rules::infinity), true,
                                  kept.entry.flag != runlog::removed_gap};
                std::copy_n(kept.has_column, columns_.size(), was_kept_);
                keys_.add(scan_.hash(version.key));
                versions.add(version);
            });
    }

    void plan_key(std::span<Version> versions) {
        const std::span<Version> kept(
            std::partition(versions.begin(), versions.end(), std::mem_fn(&Version::is_stored)),
            versions.end());
        const std::span<Version> stored(versions.begin(), kept.begin());
        pg::Vec<uint64> hashes;
        for (const Version &version : versions)
            hashes.push_once(hash_of_(version.key));

        store::Timeline timeline(stored, edits_);
        check_not_pruned(timeline.first(), hashes);
        pg::Vec<Timestamp> dropped;
        timeline.drop_if([&](Timestamp time, Kind kind) {
            const bool made = run_.made(time, hashes);
            found += made;
            if (!made || (!kinds_.empty() && !kinds_.contains(kind)))
                return false;
            dropped.push(time);
            return true;
        });
        const bool repeats = repeat_later_events(versions[0].key, dropped, timeline);
        for (Version &boundary : kept)
            if (can_put_back(boundary, timeline, hashes))
                put_back(boundary, timeline);

        auto same = [&](const Version &a, const Version &b) {
            return std::ranges::all_of(compared_, [&](const auto &column) {
                return column.second(a.values[column.first], b.values[column.first]);
            });
        };
        const store::Timeline::Same merges = same;
        // With nothing after it, the run's own record says all that it did, and equal neighbours were there
        // before.
        const bool exactly = run_.backdated || (run_.is_last && run_.edited_past && !repeats);
        // Where columns are overwritten or filled, the later row has the values that count.
        timeline.settle(exactly ? nullptr : &merges, run_.overwrites);
        if (sequels_)
            for (const Version &version : stored)
                pass_on_overwrites(version, timeline.settled);
        timeline.write();
        tally += timeline.tally;
    }

    // What a later run wrote into a version goes to the one that now ends in its place, and to its tombstone.
    void pass_on_overwrites(const Version &from, std::span<store::Settled> settled) const {
        const pg::Vec<int> overwritten = sequels_->overwritten_columns(from.id);
        if (overwritten.empty())
            return;
        for (auto &[version, row] : settled)
            if ((version.tombstone ? version.period.start : version.period.end) == from.period.end) {
                const pg::Values values = pg::Values::allocate(columns_.size());
                values.assign(std::exchange(version.values, values), columns_.size());
                for (int i : overwritten)
                    values.set(i, from.values[i]);
            }
    }

    // Without the version that the run cut, its pieces would go and leave nothing.
    void check_not_pruned(const Version *first, std::span<const uint64> hashes) const {
        if (first && !run_.backdated && run_.made(first->period.start, hashes) &&
            run_.first_edit(hashes) < std::min(first->period.start, pruned_until_))
            ereport(ERROR, errcode(ERRCODE_OBJECT_NOT_IN_PREREQUISITE_STATE),
                    errmsg("cannot undo run " INT64_FORMAT ": a prune has removed what it changed of key %s",
                           run_.id, edits_.key.describe(first->key)),
                    errhint("Mend the versions with scd2_correct()."));
    }

    // A later run's event that only repeated what the run had written left no version. It needs one now.
    bool repeat_later_events(pg::Values key, const pg::Vec<Timestamp> &dropped,
                             store::Timeline &timeline) const {
        bool any = false;
        const uint64 hash = later_events_.empty() ? 0 : event_hash_of_(key);
        for (Timestamp time : dropped)
            if (const auto *next = std::ranges::upper_bound(later_events_, std::pair(hash, time));
                next != later_events_.end() && next->first == hash &&
                next->second < timeline.boundary_after(time)) {
                timeline.repeat(next->second);
                any = true;
            }
        return any;
    }

    bool can_put_back(const Version &boundary, const store::Timeline &timeline,
                      std::span<const uint64> hashes) const {
        // A version that another call has moved since stays where it is.
        if (const Version *now = boundary.period.open ? timeline.with_id(boundary.id) : nullptr)
            return now->period.start == boundary.period.start || run_.made(now->period.start, hashes);
        const Timestamp first_start = timeline.first() ? timeline.first()->period.start : rules::infinity;
        const bool erased = first_start > (boundary.period.end == rules::infinity ? sequels_->survivor(hashes)
                                                                                  : boundary.period.end);
        const bool pruned = boundary.period.start < std::min(first_start, pruned_until_);
        return !erased && !pruned && !run_.backdated;
    }

    void put_back(const Version &boundary, store::Timeline &timeline) {
        found++;
        if (!boundary.period.open)
            return timeline.put_gap(boundary.period.start);
        if (const Version *now = timeline.with_id(boundary.id))
            for (int i = 0; i < columns_.size(); i++)
                if (!was_kept_[i] || i >= first_self_filled_ ||
                    (was_unreadable_[i] && boundary.values.nulls[i]))
                    boundary.values.set(i, now->values[i]);
        timeline.put(boundary);
    }

    const runlog::PastRun &run_;
    const pg::Vec<Kind> kinds_;
    const Timestamp pruned_until_;
    store::Edits &edits_;
    const pg::Columns columns_;
    const int first_self_filled_;
    store::Scan scan_;
    const runlog::LastingHash hash_of_;
    store::KeySet keys_;
    const runlog::EventKeyHash event_hash_of_{edits_.key.values()};
    pg::Vec<std::pair<uint64, Timestamp>> later_events_; // sorted
    pg::Vec<std::pair<int, pg::Equality>> compared_;
    std::optional<runlog::Sequels> sequels_; // if the run edited the past
    bool *was_kept_ = pg::allocate<bool>(columns_.size());
    bool *was_unreadable_ = pg::allocate<bool>(columns_.size());
};

void check_leaves_rows(const store::Edits &edits, table::Guard &guard) {
    if (edits.removed > 0 && edits.inserted == 0 && !table::has_rows(edits.history, edits.removed))
        guard.trip(psprintf("the undo would remove every version of %s", edits.history.sql),
                   "Check the run_id.");
}

void undo(Call &call) {
    const pg::Vec<Kind> kinds = read_kinds(call.arguments.text("changes"));
    table::History history = call.open_target(ACL_UPDATE | ACL_DELETE);
    check_may_read_all(history);
    check_adopted(history);
    LoggedCall logged("undo", history, call);
    // A copy of a table carries the id of the original, but has no share in its runs.
    if (!logged.memory.logged_at)
        history.layout.id = table::new_layout_id();
    const table::Key key = history.key();

    pg::with_new_snapshot([&] {
        const std::optional<Datum> given = call.arguments.value("run_id", INT8OID);
        const runlog::PastRun run(history, given ? std::optional(DatumGetInt64(*given)) : std::nullopt);
        if (!kinds.empty() && run.edited_past)
            ereport(
                ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                errmsg("run " INT64_FORMAT " changed the past, so it can be undone only as a whole", run.id),
                errhint("Leave changes out."));
        pg::Strings names = logged.memory.source_columns;
        names.append(run.compared_columns);
        store::Shape shape = store::Shape::whole(history, stored_columns(history, names));
        // A version comes back with what the table had filled in.
        const int first_self_filled = std::exchange(shape.inserted, shape.columns.size());
        store::Edits edits = call.edits(history, key, shape);
        if (!call.dry_run) {
            logged.journal(key).watch(edits, true);
            logged.run.undo->can_be_undone = true;
            logged.run.undo->compared_columns = run.compared_columns;
        }
        Undo undo(run, kinds,
                  run.is_pruned ? logged.memory.pruned_until.value_or(rules::minus_infinity)
                                : rules::minus_infinity,
                  first_self_filled, edits);
        undo.plan();

        table::Guard guard{call.arguments.flag("force"), call.dry_run};
        check_leaves_rows(edits, guard);
        if (guard.was_forced)
            logged.run.alerts.push("forced");
        if (undo.found < run.boundaries)
            ereport(
                WARNING,
                errmsg("only " INT64_FORMAT " of the " INT64_FORMAT " changes of run " INT64_FORMAT
                       " were found",
                       undo.found, run.boundaries, run.id),
                errdetail(
                    "The others have been pruned, erased, edited by hand, or taken back by another undo."));
        store::apply(edits, undo.progress());
        edits.end();
        logged.run.counts.inserted = edits.inserted;
        logged.run.undoes = kinds.empty() ? std::optional(run.id) : std::nullopt;
        if (const int64 own_id = logged.finish(edits.changed, edits.removed); !call.dry_run && kinds.empty())
            run.mark_undone(own_id);
        const store::Tally &tally = undo.tally;
        call.result->add({pg::nullable(run.id), pg::nullable(tally.removed), pg::nullable(tally.extended),
                          pg::nullable(tally.reopened), pg::nullable(tally.merged)});
    });
}

} // namespace
} // namespace scd2::admin

SQL_FUNCTION(scd2_undo) {
    return scd2::admin::Call::run(fcinfo, scd2::admin::undo);
}
