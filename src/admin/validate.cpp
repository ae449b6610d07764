#include "admin/validate.h"

#include "admin/ids.h"
#include "pg/transaction.h"
#include "store/key_json.h"
#include "table/lock.h"

namespace scd2::admin {
namespace {

using Report = pg::Callback<void(const char *problem, const char *detail)>;

void check_version(const table::History &history, const Version &version, bool null_key, Report report) {
    const Period &period = version.period;
    auto complain = [&](const char *problem, const char *complaint) {
        report(problem, psprintf("version %s %s", describe(history, period), complaint));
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
    void add(const table::History &history, const Period &period, bool gaps, Report report) {
        open_ += period.open;
        if (!period.is_sound())
            return;
        auto relate = [&](const char *problem, const char *relation) {
            report(problem, psprintf("version %s %s %s", describe(history, period), relation,
                                     describe(history, longest_)));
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
    Period longest_{.dated = false}; // of those so far, the one that ends last
};

} // namespace

void find_problems(store::Scan &versions, bool gaps, pg::Callback<void(const Problem &)> report) {
    IdSorter<Period> ids(versions.key);
    TimelineCheck timeline;
    auto check = [&](const Version &version, bool last) {
        const pg::Values key = version.key;
        const bool null_key = key.are_null(versions.key.size());
        auto report_here = [&](const char *problem, const char *detail) { report({problem, key, detail}); };
        check_version(versions.history, version, null_key, report_here);
        ids.add(version.id, key, version.period);
        if (!null_key)
            timeline.add(versions.history, version.period, gaps, report_here);
        if (last)
            std::exchange(timeline, {}).finish(report_here);
    };
    versions.each_version({.keys = find_suspects(versions, gaps)}, check);
    ids.each([&](NullableDatum id, bool repeated, pg::Values key, Period period) {
        if (repeated)
            report({"duplicate_id", key,
                    psprintf("version %s shares the id %s", describe(versions.history, period),
                             pg::string_of(id.value))});
    });
}

static void validate(Call &call) {
    const auto options = table::LayoutOptions::from(call.arguments);
    const table::History history = call.open_target(ACL_NO_RIGHTS, options);
    table::check_sees_all_rows(history.relid);
    const table::Key key = history.key(options.key);
    const store::KeyJson json(key);
    store::Scan versions(history, key);
    pg::with_new_snapshot([&] {
        find_problems(versions, call.arguments.flag("gaps"), [&](const Problem &problem) {
            call.result->add(
                {pg::text_value(problem.name), json(problem.key), pg::text_value(problem.detail)});
        });
    });
}

} // namespace scd2::admin

SQL_FUNCTION(scd2_validate) {
    return scd2::admin::Call::run(fcinfo, scd2::admin::validate);
}
