// What calls keep beside the run log, in scd2_kept. docs/late-data.md says how large it gets, and who can
// read it.
//
//     kind       holds                                                    until
//     edits      the boundaries that a call removed or touched            30 days
//     ids        the ids of the versions that it wrote or removed         30 days
//     events     the names of a log's events, or of rows that delete      a prune passes them, after 30 days
//     forgotten  the events of a run that is undone                       30 days
//     overwrites the ids of the versions that it overwrote: see sequels.h  30 days
//     survivors  boundaries that show that a key has not been erased      30 days
//     observed   the run time of a snapshot whose row has left the log    a prune passes it
#pragma once

#include "runlog/parts.h"
#include "store/version.h"
#include "table/history.h"

namespace scd2::runlog {

// The flags of entries in `edits`. The body of the last three is a version.
enum EditFlag : uint8 { touched_boundary, removed_gap, removed_version, removed_tombstone };

// The flags of entries in `events`. Only the first kind holds a place on its key's timeline.
enum EventFlag : uint8 { log_event, mistyped_event, deleting_row };

// Writes such bodies. Values are text, so that they still read after their column has been widened.
class VersionPacker {
public:
    explicit VersionPacker(const pg::Columns &columns);
    // Only the values in `wanted` are kept, unless that is empty. The result is valid until the next call.
    std::string_view operator()(const store::Version &version, std::optional<Timestamp> survivor,
                                const pg::Vec<int> &wanted);

private:
    pg::Vec<FmgrInfo> outputs_;
    table::FixedText fixed_text_;
    StringInfo body_ = makeStringInfo();
};

struct KeptVersion {
    int64 run_id;
    Entry entry;
    store::Version version; // without a key. For a gap, the one before it
    std::optional<Timestamp> survivor;
    const bool *has_column;
    pg::Vec<int> unreadable; // columns that are NULL because their types no longer take the kept values
};

// The versions that the runs from `first` to `last` removed, newest run first, with these columns of the
// table.
void each_kept_version(const table::History &history, const pg::Columns &columns, int64 first, int64 last,
                       pg::Callback<void(const KeptVersion &)> handler);

// The entries of the runs from `first` on, each with its run and the positions of its part's columns among
// these, or -1. The positions last.
void each_kept_entry(const table::History &history, const char *kind, int64 first, const pg::Columns &columns,
                     pg::Callback<void(int64 run_id, const Entry &, const pg::Vec<int> &positions)> handler);

// `columns` are those that its entries have values of, or are about.
void keep(const table::History &history, const char *kind, int64 run_id, Parts &parts,
          const pg::Columns &columns = {});

// Every remembered event from `since` on, and some earlier ones. The handler runs as the extension's owner.
void each_event(const table::History &history, Timestamp since, pg::Callback<void(const Entry &)> handler,
                int64 after_run = 0);
// The same for the boundaries that corrections in effect have removed or touched.
void each_corrected(const table::History &history, pg::Callback<void(const Entry &)> handler);
void forget_events(const table::History &history);

// The run times of the snapshots that are not undone, in order.
pg::Vec<TimestampTz> observations(const table::History &history);

// Drops what only mattered before a prune's time. Returns the time of the latest event that is forgotten by
// that.
std::optional<Timestamp> prune_kept(const table::History &history, Timestamp before);

// Removes the entries of some keys, or with `columns` only their values in those.
void erase_kept(const table::History &history, pg::Callback<bool(uint64 key)> is_erased,
                const pg::Columns &columns);

} // namespace scd2::runlog
