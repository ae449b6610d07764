#include "admin/validate.h"

#include "admin/call.h"
#include "admin/ids.h"
#include "admin/suspects.h"
#include "pg/transaction.h"
#include "table/lock.h"

namespace scd2::admin {
namespace {

using Report = pg::Callback<void(const char *problem, const char *detail)>;

void check_version(const Versions &reader, const Version &version, bool null_key, Report report) {
    const Period &period = version.period;
    auto complain = [&](const char *problem, const char *complaint) {
        report(problem, psprintf("version %s %s", reader.describe(period), complaint));
    };
    if (null_key)
        complain("null_key", "has no key");
    if (version.id.isnull)
        complain("null_id", "has no id");
    if (!period.dated)
        complain("null_start", "has no start");
    else if (period.start == period.end)
        complain("empty_period", "ends as it starts");
    else if (period.start > period.end)
        complain("inverted_period", "ends before it starts");
}

void check_timeline(const Versions &reader, std::span<Version> versions, bool gaps, Report report) {
    int64 open = std::ranges::count_if(versions, [](const Version &version) { return version.period.open; });
    if (open > 1)
        report("several_open", psprintf("%lld versions are open", static_cast<long long>(open)));

    const Period *longest = nullptr; // of those so far, the one that ends last
    for (const Version &version : versions) {
        const Period &period = version.period;
        if (!period.is_sound())
            continue;
        auto relate = [&](const char *problem, const char *relation) {
            report(problem, psprintf("version %s %s %s", reader.describe(period), relation,
                                     reader.describe(*longest)));
        };
        // That two open versions overlap has been said already.
        if (longest && period.start < longest->end && !(period.open && longest->open))
            relate("overlap", period == *longest ? "has the same period as" : "overlaps");
        if (longest && period.start > longest->end && gaps)
            relate("gap", "leaves a gap after");
        if (!longest || period.end > longest->end)
            longest = &period;
    }
}

} // namespace

void find_problems(Versions &versions, bool gaps, pg::Callback<void(const Problem &)> report) {
    IdSorter<Period> ids(versions.key);
    versions.each_key({.keys = find_suspects(versions, gaps)}, [&](const TupleTableSlot *key,
                                                                   std::span<Version> of_key) {
        auto report_here = [&](const char *problem, const char *detail) { report({problem, key, detail}); };
        bool null_key = versions.is_null(key);
        for (const Version &version : of_key) {
            check_version(versions, version, null_key, report_here);
            ids.add(version.id, key, version.period);
        }
        if (!null_key)
            check_timeline(versions, of_key, gaps, report_here);
    });
    ids.each([&](NullableDatum id, bool repeated, const TupleTableSlot *key, Period period) {
        if (repeated)
            report({"duplicate_id", key,
                    psprintf("version %s shares the id %s", versions.describe(period),
                             pg::string_of(id.value))});
    });
}

} // namespace scd2::admin

SQL_FUNCTION(scd2_validate) {
    using namespace scd2;
    pg::Arguments arguments(fcinfo);
    admin::ResultRows result(fcinfo);
    pg::with_spi([&] {
        auto options = table::LayoutOptions::from(arguments, 1, 3);
        table::History history = admin::open_target(arguments, ACL_NO_RIGHTS, options);
        table::check_sees_all_rows(history.relid);
        table::Key key = history.key(options.key);
        admin::Versions versions(history, key);
        pg::with_new_snapshot([&] {
            admin::find_problems(versions, arguments.flag(2), [&](const admin::Problem &problem) {
                result.add({admin::text_value(problem.name), versions.json(problem.key),
                            admin::text_value(problem.detail)});
            });
        });
    });
    return 0;
}
