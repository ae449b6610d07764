// Notices that show where a long call has got to.
#pragma once

#include "pg/server.h"

namespace scd2::pg {

class Progress {
public:
    explicit Progress(const char *subject) : subject_(subject) {}

    void begin(const char *phase) {
        phase_ = phase;
        rows_ = 0;
        report_if_due();
    }

    // Every long loop calls this, which also makes it cancellable.
    void count_row() {
        CHECK_FOR_INTERRUPTS();
        if (++rows_ >= next_look_)
            report_if_due();
    }

private:
    static constexpr int interval_ms = 3000;

    void report_if_due() {
        // Reading the clock costs as much as a row, so do it less often as the rows prove to be many.
        next_look_ = rows_ + std::clamp<int64>(rows_ / 16, 1, 4096);
        TimestampTz now = GetCurrentTimestamp();
        if (!TimestampDifferenceExceeds(last_report_, now, interval_ms))
            return;
        last_report_ = now;
        ereport(NOTICE, errmsg("%s: %s, %lld rows so far", subject_, phase_, static_cast<long long>(rows_)),
                errhidecontext(true));
    }

    const char *subject_;
    const char *phase_ = "starting";
    int64 rows_ = 0;
    int64 next_look_ = 0;
    TimestampTz last_report_ = GetCurrentTimestamp();
};

} // namespace scd2::pg
