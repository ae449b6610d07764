// concat() and concat_ws() are not immutable, so no index can hold them. For most arguments, || can do the
// same.
#pragma once

#include "pg/server.h"

namespace scd2::table {

// A copy of the expression with the same value and collation, in which such calls are replaced where they can
// be. It uses only the server's own functions.
Expr *with_immutable_concat(Expr *tree);

} // namespace scd2::table
