// Hears of all that a call does to a table, so that it can be undone and its readers can follow.
#pragma once

#include "store/version.h"

namespace scd2::store {

class Journal {
public:
    // From Edits. The version that has or had this id was added or changed, or else removed.
    virtual void add_id(NullableDatum id, bool removed) = 0;

    // From a Timeline, about its boundaries. A gap comes with the version before it.
    virtual void add_boundary(pg::Values key, Time time) = 0;
    // It stays, but what starts there now ends at another time.
    virtual void touch_boundary(pg::Values key, Time time) = 0;
    // `survivor` is the start of the key's last version afterwards, if it has any.
    virtual void remove_boundary(const Version &version, bool gap, std::optional<Time> survivor) = 0;
};

} // namespace scd2::store
