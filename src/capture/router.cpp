#include "capture/router.h"

extern "C" {
#include "libpq/pqformat.h"
}

namespace scd2::capture {
namespace {

bool are_equally_far(const Position &a, const Position &b) {
    return a.fixed.last_time == b.fixed.last_time && a.seen.xmax == b.seen.xmax &&
           std::ranges::equal(a.seen.running, b.seen.running);
}

bool are_alike(const Format &a, const Format &b) {
    return a.filtered == b.filtered &&
           std::ranges::equal(a.fields, b.fields, [](const auto &x, const auto &y) {
               return x.column == y.column && x.type == y.type && x.identifies == y.identifies;
           });
}

bool holds_rows(Oid relid) {
    return get_rel_relkind(relid) != RELKIND_PARTITIONED_TABLE;
}

} // namespace

void Router::add(const Position &position, Backlog *backlog) {
    Timekeeper **keeper = std::ranges::find_if(
        keepers_, [&](const Timekeeper *each) { return are_equally_far(*each->position, position); });
    if (keeper == keepers_.end())
        keeper = &keepers_.push(pg::make<Timekeeper>(Timekeeper{&position, position.fixed.last_time}));
    const Table *table = tables_.push(pg::make<Table>(
        Table{&position, backlog, *keeper, backlog ? family_of(position.fixed.source) : pg::Vec<Oid>()}));
    for (Oid part : backlog ? family_of(position.fixed.history) : pg::Vec<Oid>()) {
        histories_.between(part, table);
        history_files_.between(file_of(part), table);
    }
}

void Router::narrow_to(const pg::Vec<Oid> &sources) {
    pg::Vec<Oid> &files = source_files_.emplace();
    for (Oid source : sources)
        for (Oid part : family_of(source)) {
            files.push(file_of(part));
            files.push(file_of(toast_table_of(part)));
        }
    std::ranges::sort(files);
}

bool Router::wants(Oid file, TransactionId writer, XLogRecPtr at) const {
    if (source_files_ && std::ranges::binary_search(*source_files_, file))
        return true;
    return !source_files_ || std::ranges::any_of(history_files_.of(file), [&](const Route &route) {
        return !TransactionIdIsValid(writer) || !route.table->position->accounts_for(writer, at);
    });
}

TimestampTz Router::last_time_of(const Position &position) const {
    return (*std::ranges::find(tables_, &position, &Table::position))->keeper->last_time;
}

std::span<Router::Route> Router::Routes::of(Oid relid) const {
    const auto found = pg::equal_span(all_, relid, &Route::relid);
    return {found.begin(), found.end()};
}

Router::Route &Router::Routes::between(Oid relid, const Table *table) {
    for (Route &route : of(relid))
        if (route.table == table)
            return route;
    Route *last = &all_.push({relid, table});
    Route *place = std::ranges::upper_bound(all_.begin(), last, relid, {}, &Route::relid);
    std::rotate(place, last, all_.end());
    return *place;
}

// A commit is logged before it becomes visible. One that the run does not see yet waits for the next run.
bool Router::is_due(TransactionId id, XLogRecPtr commit) {
    const bool due = now_.contains(id);
    if (!due)
        resume_at = std::min(resume_at, commit);
    return due;
}

void Router::notice(const ReorderBufferTXN &transaction, Oid relid, const ReorderBufferChange &change) {
    for (const Route &route : histories_.of(relid)) {
        if (route.table->position->accounts_for(transaction.xid, change.lsn) ||
            !is_due(transaction.xid, transaction.final_lsn))
            continue;
        Backlog &backlog = *route.table->backlog;
        (change.action == REORDER_BUFFER_CHANGE_DELETE ? backlog.versions_removed
                                                       : backlog.versions_written) = true;
    }
}

void Router::begin(const LogicalRepBeginData &transaction) {
    const bool due = is_due(transaction.xid, transaction.final_lsn);
    for (Timekeeper *keeper : keepers_) {
        keeper->is_new = due && !keeper->position->seen.contains(transaction.xid);
        keeper->is_dated = false;
    }
    // A replication origin need not give a time, and a clock that is far ahead would push
    // all later changes into the future.
    const bool believable = transaction.committime != 0 && transaction.committime < clock_ + USECS_PER_DAY;
    commit_time_ = believable ? transaction.committime : std::min(local_commit_time, clock_);
}

void Router::describe(const LogicalRepRelation &relation) {
    const Oid relid = relation.remoteid;
    const pg::Vec<Oid> ancestors = ancestors_of(relid);
    auto is_part_of = [&](const Table *table) {
        return table->position->fixed.source == relid || ancestors.contains(table->position->fixed.source);
    };
    for (Route &route : sources_.of(relid))
        if (!is_part_of(route.table))
            route.format = nullptr;

    for (const Table *table : tables_) {
        if (!is_part_of(table))
            continue;
        const Oid source = table->position->fixed.source;
        Format format{relid, holds_rows(relid), filters_rows(publication_, relid)};
        for (int i = 0; i < relation.natts; i++)
            format.fields.push({get_attnum(source, relation.attnames[i]), relation.atttyps[i],
                                bms_is_member(i, relation.attkeys)});

        Route &route = sources_.between(relid, table);
        if (!route.format || !are_alike(*route.format, format)) {
            MemoryContext outer = MemoryContextSwitchTo(context_);
            format.fields = format.fields.map([](const Format::Field &field) { return field; });
            route.format = pg::make<Format>(format);
            MemoryContextSwitchTo(outer);
            if (table->backlog)
                table->backlog->formats.push(route.format);
        }
        if (table->backlog && table->keeper->is_new) {
            route.format->used = true;
            // A partition that came and went leaves no trace in the catalogs.
            table->backlog->misses_changes |= !table->family.contains(relid);
        }
    }
}

bool Router::takes(const Table &table) {
    for (Timekeeper *keeper : keepers_)
        if (keeper->is_new && !std::exchange(keeper->is_dated, true))
            keeper->last_time = std::max(commit_time_, keeper->last_time + 1);
    return table.backlog && table.keeper->is_new;
}

// The log does not say which keys a partition held, so only a whole table's truncation can be applied.
void Router::truncate(const List *relids) {
    pg::Vec<const Table *> tables;
    ListCell *cell;
    foreach (cell, relids)
        for (const Route &route : sources_.of(lfirst_oid(cell)))
            if (route.format)
                tables.push_once(route.table);
    for (const Table *table : tables) {
        if (!takes(*table))
            continue;
        const Oid source = table->position->fixed.source;
        if (list_member_oid(relids, source) || std::ranges::all_of(family_of(source), [&](Oid part) {
                return !holds_rows(part) || list_member_oid(relids, part);
            }))
            table->backlog->truncate(table->keeper->last_time);
        else
            table->backlog->misses_changes = true;
    }
}

void Router::hear(StringInfoData &message) {
    switch (pq_getmsgbyte(&message)) {
    case LOGICAL_REP_MSG_BEGIN: {
        LogicalRepBeginData transaction;
        logicalrep_read_begin(&message, &transaction);
        return begin(transaction);
    }
    case LOGICAL_REP_MSG_RELATION:
        return describe(*logicalrep_read_rel(&message));
    case LOGICAL_REP_MSG_TRUNCATE: {
        bool ignored;
        return truncate(logicalrep_read_truncate(&message, &ignored, &ignored));
    }
    case LOGICAL_REP_MSG_INSERT:
    case LOGICAL_REP_MSG_UPDATE:
    case LOGICAL_REP_MSG_DELETE:
        for (const Route &route : sources_.of(pq_getmsgint(&message, sizeof(Oid))))
            if (route.format && takes(*route.table))
                route.table->backlog->add(*route.format, route.table->keeper->last_time, message);
        return;
    default:
        return;
    }
}

} // namespace scd2::capture
