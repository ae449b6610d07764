#include "snapshot/find/fingerprint_scan.h"

#include "snapshot/find/workers_plan.h"

extern "C" {
#include "common/pg_prng.h"
}

namespace scd2::snapshot {

// A seed for each run keeps a collision, however unlikely, from hiding a change twice.
FingerprintScan::Way FingerprintScan::way_for(const Plan &plan, std::optional<Recency> recency) {
    const Discard discard(plan);
    return {pg_prng_uint64(&pg_global_prng_state), recency, discard.updated_at != Discard::any,
            !recency && discard.updated_at == Discard::same, !discard.absent_versions};
}

FingerprintScan::FingerprintScan(const Plan &plan, std::optional<Recency> recency)
    : FingerprintScan(plan, way_for(plan, recency),
                      recency ? plan.key().columns_used() : Discard(plan).identical) {}

const char *FingerprintScan::entry() const {
    return workers_can_follow(plan_) ? "scd2_take_fingerprints" : nullptr;
}

void FingerprintScan::describe(exec::Parcel &task, bool of_source) const {
    put_plan(task, plan_);
    task.put_all(std::span(content_.begin(), content_.end()));
    task.put(way_);
    task.put(of_source);
}

void FingerprintScan::work(exec::ScanWorker &worker) {
    const Plan plan = take_plan(worker.task);
    pg::Vec<int> content;
    for (int column : worker.task.take_all<int>())
        content.push(column);
    FingerprintScan scan(plan, worker.task.take<Way>(), content);

    std::array<Fingerprint, 500> batch;
    size_t count = 0;
    auto flush = [&] { worker.send(exec::bytes_in(std::span(batch.data(), std::exchange(count, 0)))); };
    auto take = [&](const Fingerprint &print) {
        batch[count++] = print;
        if (count == batch.size())
            flush();
        return true;
    };
    if (worker.task.take<bool>())
        scan.read_rows(worker.share, SourceRows(plan, &worker.heap), take);
    else {
        OpenVersions open(plan, &worker.heap);
        scan.read_versions(worker.share, open, take);
    }
    flush();
}

PARALLEL_WORKER(scd2_take_fingerprints) {
    exec::ScanWorker worker(segment, contents);
    FingerprintScan::work(worker);
    worker.finish();
}

} // namespace scd2::snapshot
