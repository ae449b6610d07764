// The functions behind scd2_runs and scd2_status.
#include "table/lock.h"

#include <cmath>

extern "C" {
#include "mb/pg_wchar.h"
#include "utils/array.h"
}

SQL_FUNCTION(scd2_may_read) {
    std::optional<bool> answer = scd2::table::may_read_all(PG_GETARG_OID(0));
    fcinfo->isnull = !answer;
    PG_RETURN_BOOL(answer.value_or(false));
}

// A bar's height goes by the square root, so that ordinary runs still show beside a first load.
SQL_FUNCTION(scd2_chart) {
    using Bars = std::array<const char *, 8>;
    constexpr Bars blocks{"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
    constexpr Bars ascii{"_", ".", ":", "-", "=", "+", "*", "#"};
    bool unicode = GetDatabaseEncoding() == PG_UTF8 && pg_get_client_encoding() == PG_UTF8;

    ArrayType *array = PG_GETARG_ARRAYTYPE_P(0);
    if (array_contains_nulls(array))
        PG_RETURN_NULL();
    std::span counts(reinterpret_cast<const int64 *>(ARR_DATA_PTR(array)),
                     ArrayGetNItems(ARR_NDIM(array), ARR_DIMS(array)));
    double highest = counts.empty() ? 0 : std::ranges::max(counts);
    StringInfoData chart;
    initStringInfo(&chart);
    for (int64 count : counts) {
        size_t height = count > 0 ? std::ceil(std::sqrt(count / highest) * (blocks.size() - 1)) : 0;
        appendStringInfoString(&chart, (unicode ? blocks : ascii)[height]);
    }
    PG_RETURN_TEXT_P(cstring_to_text_with_len(chart.data, chart.len));
}
