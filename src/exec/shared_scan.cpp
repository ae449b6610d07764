#include "exec/shared_scan.h"

extern "C" {
#include "utils/snapmgr.h"
}

namespace scd2::exec {
namespace {

// Large enough to read ahead in, unless that would leave too few to share.
constexpr uint64 most_blocks_per_range = 2048;
constexpr uint64 least_ranges = 64;

constexpr auto no_pause = [] {};

} // namespace

std::optional<HeapScan::Blocks> Share::next_range() {
    const uint64 ticket = tickets_.take();
    for (; leaf_ < heap_.leaves().size(); leaf_++) {
        const uint64 count = heap_.leaves()[leaf_].block_count;
        const uint64 step = std::clamp<uint64>(alone_ ? count : count / least_ranges, 1,
                                               alone_ ? MaxBlockNumber : most_blocks_per_range);
        const uint64 ranges = (count + step - 1) / step;
        if (const uint64 range = ticket - leafs_first_ticket_; range < ranges)
            return HeapScan::Blocks{leaf_, range * step, std::min(range * step + step, count)};
        leafs_first_ticket_ += ranges;
    }
    return std::nullopt;
}

int run(HeapScan &heap, const SharedScan &scan) {
    const int count = scan.entry ? heap.useful_workers(scan.reads_little) : 0;
    if (count == 0) {
        Tickets tickets;
        Share whole(heap, tickets, true, no_pause);
        scan.read(whole);
        return 0;
    }
    Parcel task;
    heap.describe(task);
    scan.describe(task);
    PushActiveSnapshot(heap.snapshot());
    Workers workers(scan.entry, task.bytes(), count);
    auto receive = [&](std::string_view message) {
        if (!scan.receive(message))
            workers.tickets().stop();
    };
    auto pause = [&] { workers.receive(receive); };
    Share share(heap, workers.tickets(), false, pause);
    if (workers.need_leader())
        scan.read(share);
    const int launched = workers.finish(receive);
    PopActiveSnapshot();
    return launched;
}

ScanWorker::ScanWorker(dsm_segment *segment, shm_toc *contents)
    : Leader(segment, contents), task(Leader::task()), heap(HeapScan::as_described(task)),
      share(heap, tickets(), false, no_pause) {}

void ScanWorker::finish() {
    heap.end();
    Leader::finish();
}

} // namespace scd2::exec
