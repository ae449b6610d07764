// The server's headers that nearly every file needs. Include this before any other server header.
#pragma once

// The standard library goes first: port.h redefines printf and its relatives.
#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <functional>
#include <initializer_list>
#include <new>

#include <optional>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>

extern "C" {
#include "postgres.h"

#include "access/htup_details.h"
#include "catalog/pg_type.h"
#include "executor/executor.h"
#include "executor/spi.h"
#include "fmgr.h"
#include "funcapi.h"
#include "miscadmin.h"
#include "utils/builtins.h"
#include "utils/fmgrprotos.h"
#include "utils/lsyscache.h"
#include "utils/memutils.h"
#include "utils/rel.h"
#include "utils/timestamp.h"
}

namespace scd2::pg {

// The server's macro for this breaks wherever a variable is named `text`.
inline char *string_of(Datum value) {
    return TextDatumGetCString(value);
}

// The bytes of a text, without a copy unless it is compressed or stored apart.
inline std::string_view view_of(Datum value) {
    const varlena *bytes = PG_DETOAST_DATUM_PACKED(value);
    return {VARDATA_ANY(bytes), VARSIZE_ANY_EXHDR(bytes)};
}

} // namespace scd2::pg

// Defines a function that SQL can call.
#define SQL_FUNCTION(name)                                                                                   \
    extern "C" {                                                                                             \
    PG_FUNCTION_INFO_V1(name);                                                                               \
    }                                                                                                        \
    extern "C" Datum name(PG_FUNCTION_ARGS)
