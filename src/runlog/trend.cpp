#include "runlog/trend.h"

#include "runlog/log.h"

namespace scd2::runlog {
namespace {

constexpr int intervals_kept = 7;
constexpr int changes_kept = 20;
constexpr int writes_kept = 30;

// Runs that follow each other more closely are a replay or a loop, and say nothing about a schedule.
constexpr int64 shortest_pause = USECS_PER_SEC / 4;

pg::Vec<int64> extended(const pg::Vec<int64> &series, int64 newest, int most) {
    pg::Vec<int64> result;
    for (int i = std::max(0, series.size() + 1 - most); i < series.size(); i++)
        result.push(series[i]);
    result.push(newest);
    return result;
}

int64 nth_highest(const pg::Vec<int64> &series, int n) {
    pg::Vec<int64> sorted;
    sorted.append(series);
    std::ranges::sort(sorted, std::greater());
    return n < sorted.size() ? sorted[n] : 0;
}

bool is_unusual(int64 count, int64 keys, const pg::Vec<int64> &earlier) {
    // Where there are enough runs, the highest is left out, so that one accident does not hide the next.
    return count >= 20 && count * 50 >= keys && count > 3 * nth_highest(earlier, earlier.size() >= 5 ? 1 : 0);
}

} // namespace

pg::Strings Trend::unusual(const Run &run) const {
    pg::Strings found;
    constexpr int runs_needed = 4;
    if (changes.size() < runs_needed)
        return found;
    const Counts &counts = run.counts;
    int64 keys = counts.updated + counts.deleted + counts.overwritten + counts.unchanged + counts.stale;
    if (is_unusual(counts.deleted, keys, deletes))
        found.push("unusual_deletes");
    if (is_unusual(counts.updated, keys, updates))
        found.push("unusual_updates");
    return found;
}

Trend Trend::after(const Run &run, const pg::Strings &run_alerts, TimestampTz now) const {
    const Counts &counts = run.counts;
    Trend next = *this;
    next.finished_at = now;
    if (finished_at && run.started_at - *finished_at >= shortest_pause)
        next.intervals = extended(intervals, now - *finished_at, intervals_kept);
    next.changes = extended(changes, counts.inserted + counts.updated + counts.deleted + counts.overwritten,
                            changes_kept);
    if (counts.wrote()) {
        next.updates = extended(updates, counts.updated, writes_kept);
        next.deletes = extended(deletes, counts.deleted, writes_kept);
    }

    next.alerts = {};
    next.alerted_at = {};
    for (int i = 0; i < alerts.size(); i++)
        if (now - alerted_at[i] < USECS_PER_DAY && !pg::contains(run_alerts, alerts[i])) {
            next.alerts.push(alerts[i]);
            next.alerted_at.push(alerted_at[i]);
        }
    for (const char *alert : run_alerts) {
        next.alerts.push(alert);
        next.alerted_at.push(now);
    }
    return next;
}

std::optional<int64> Trend::usual_interval() const {
    if (intervals.size() < 2)
        return std::nullopt;
    return nth_highest(intervals, (intervals.size() - 1) / 2);
}

} // namespace scd2::runlog
