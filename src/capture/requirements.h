// What capture needs of the server, the role and each table.
#pragma once

#include "capture/publication.h"
#include "snapshot/run.h"

namespace scd2::capture {

// Something that is missing, and how to supply it.
struct Obstacle {
    int sqlstate;
    const char *message;
    const char *hint;

    [[noreturn]] void raise() const;
};

std::optional<Obstacle> obstacle_in_server();
// Raises 42704 unless it exists.
const Publication &find_publication(const char *name);
// For a source that is not in the publication. It is invalid for a query.
Obstacle unpublished(const Publication &publication, Oid source);
// What the log would show the role against the table's own rules.
std::optional<Obstacle> obstacle_in_rights(Oid source);
// What keeps the log from showing all changes of a published source, or the call from using them.
std::optional<Obstacle> obstacle_in_table(const Publication &publication, const snapshot::Run &run);

} // namespace scd2::capture
