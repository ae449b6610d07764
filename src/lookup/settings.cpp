#include "lookup/settings.h"

#include "pg/server.h"

extern "C" {
#include "utils/guc.h"
}

namespace scd2::lookup {

void define_settings() {
    static constexpr config_enum_entry methods[]{
        {"auto", quickest_method, false}, {"sort", own_sort, false}, {"query", plain_query, false}, {}};
    DefineCustomEnumVariable("scd2.lookup_method", "Chooses how lookups sort and join versions.",
                             "It changes only how long they take.", &method, quickest_method, methods,
                             PGC_USERSET, 0, nullptr, nullptr, nullptr);
    // It is checked when a view reads it. If it were checked here, a bad value that was set before the
    // library was loaded would be reset with a mere warning, and the views would show the present.
    DefineCustomStringVariable("scd2.as_of", "The moment that the views of scd2_create_views() show.",
                               "Empty means now.", &views_as_of, "", PGC_USERSET, 0, nullptr, nullptr,
                               nullptr);
}

} // namespace scd2::lookup
