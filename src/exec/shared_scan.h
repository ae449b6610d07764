// Sharing a HeapScan with parallel workers. Each process reads ranges of pages until none is left.
#pragma once

#include "exec/heap_scan.h"
#include "exec/parcel.h"
#include "exec/workers.h"

namespace scd2::exec {

// One process's part of the scan.
class Share {
public:
    // `pause` is called after each page.
    Share(HeapScan &heap, Tickets &tickets, bool alone, pg::Callback<void()> pause)
        : heap_(heap), tickets_(tickets), alone_(alone), pause_(pause) {}

    // As HeapScan::scan_blocks(). Once visit() returns false, no process begins another range.
    template <class Sift, class Visit>
    void scan(Sift sift, Visit visit) {
        while (const std::optional<HeapScan::Blocks> blocks = next_range())
            if (!heap_.scan_blocks(*blocks, sift, visit, pause_))
                tickets_.stop();
    }
    template <class Visit>
    void scan(Visit visit) {
        scan([](Row &) { return true; }, visit);
    }

private:
    std::optional<HeapScan::Blocks> next_range();

    HeapScan &heap_;
    Tickets &tickets_;
    const bool alone_;
    const pg::Callback<void()> pause_;
    int leaf_ = 0;
    uint64 leafs_first_ticket_ = 0;
};

struct SharedScan {
    const char *entry; // names a PARALLEL_WORKER that makes a ScanWorker; null for no workers
    pg::Callback<void(Parcel &)> describe; // the workers' task
    pg::Callback<void(Share &)> read;      // the leader's part
    // Takes a worker's message, which is aligned for any type. False stops the scan, but more may follow.
    pg::Callback<bool(std::string_view)> receive;
    bool reads_little = false; // of each row, such as its header and key
};

// With as many workers as are useful, which may be none. Returns how many took part.
int run(HeapScan &heap, const SharedScan &scan);

class ScanWorker : public Leader {
public:
    ScanWorker(dsm_segment *segment, shm_toc *contents);

    // Sends off the last messages.
    void finish();

    ParcelReader task;
    HeapScan &heap;
    Share share;
};

} // namespace scd2::exec
