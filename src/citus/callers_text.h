// Statements that hold the caller's SQL, which has to mean on a cluster what it means on one server.
//
// Citus evaluates a call such as now() or current_setting() on the coordinator in an INSERT, but on each
// worker in a SELECT. So such statements carry a mark, and the planner hook evaluates those calls first.
#pragma once

#include "pg/text.h"

namespace scd2::citus {

// Marks the query, and any statement that it becomes a part of. Their plans must not be kept.
const char *with_callers_text(const char *query);
bool holds_callers_text(const char *statement);

// The caller's functions may read shards that no statement of ours names. The hook watches all that is
// planned within `body`.
void with_callers_functions(pg::Callback<void()> body);
bool callers_functions_may_run();

// All that the query reads. Citus leaves this out of the plans that go to one worker.
List *relations_of(Query *query);
bool any_in_shards(const List *relations);

// Replaces each stable call that depends on no row by its value.
Query *evaluate_stable_calls(Query *query);

} // namespace scd2::citus
