// Where the extension is installed, and who owns it.
#pragma once

#include "pg/server.h"

extern "C" {
#include "catalog/pg_extension.h"
}

namespace scd2::table {

FormData_pg_extension find_extension();

} // namespace scd2::table
