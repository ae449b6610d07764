#include "admin/validate.h"

#include "admin/call.h"
#include "admin/ids.h"
#include "admin/suspects.h"
#include "pg/transaction.h"
#include "table/extension.h"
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

// Follows one key's versions, in order.
class TimelineCheck {
public:
    void add(const Versions &reader, const Period &period, bool gaps, Report report) {
        open_ += period.open;
        if (!period.is_sound())
            return;
        auto relate = [&](const char *problem, const char *relation) {
            report(problem, psprintf("version %s %s %s", reader.describe(period), relation,
                                     reader.describe(longest_)));
        };
        // That two open versions overlap is said once, at the end.
        if (longest_.dated && period.start < longest_.end && !(period.open && longest_.open))
            relate("overlap", period == longest_ ? "has the same period as" : "overlaps");
        if (longest_.dated && period.start > longest_.end && gaps)
            relate("gap", "leaves a gap after");
        if (!longest_.dated || period.end > longest_.end)
            longest_ = period;
    }

    void finish(Report report) const {
        if (open_ > 1)
            report("several_open", psprintf("%lld versions are open", static_cast<long long>(open_)));
    }

private:
    int64 open_ = 0;
    Period longest_{}; // of those so far, the one that ends last
};

} // namespace

void find_problems(Versions &versions, bool gaps, pg::Callback<void(const Problem &)> report) {
    IdSorter<Period> ids(versions.key);
    TimelineCheck timeline;
    auto check = [&](const TupleTableSlot *key, const Version &version, bool last) {
        auto report_here = [&](const char *problem, const char *detail) { report({problem, key, detail}); };
        check_version(versions, version, versions.is_null(key), report_here);
        ids.add(version.id, key, version.period);
        if (!versions.is_null(key))
            timeline.add(versions, version.period, gaps, report_here);
        if (last)
            std::exchange(timeline, {}).finish(report_here);
    };
    versions.each_version({.keys = find_suspects(versions, gaps)}, check);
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
    table::Extension::current();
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
