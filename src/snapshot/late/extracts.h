// A source that holds many whole extracts. It is read once, and each extract then gets a run of its own.
#pragma once

#include "pg/named_arguments.h"
#include "runlog/log.h"

namespace scd2::snapshot {

// Adds the runs' numbers to `total`, and returns the last one's id, if any extract was new. It needs an SPI
// connection.
std::optional<int64> load_extracts(const pg::NamedArguments &arguments, runlog::Run &total);

} // namespace scd2::snapshot
