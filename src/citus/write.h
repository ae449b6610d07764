// Writing a history table that Citus keeps in shards. All of it commits as one distributed transaction.
#pragma once

#include "store/backend.h"

namespace scd2::citus {

TransactionId write_to_shards(store::Edits &edits, pg::Progress &progress);

} // namespace scd2::citus
