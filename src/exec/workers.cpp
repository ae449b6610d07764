#include "exec/workers.h"

extern "C" {
#include "access/xact.h"
#include "optimizer/optimizer.h"
#include "pgstat.h"
#include "storage/latch.h"
#include "storage/proc.h"
}

namespace scd2::exec {
namespace {

enum Key { task_key, tickets_key, queues_key, key_count };

constexpr size_t queue_size = size_t{256} * 1024;

char *queue_place(shm_toc *contents, int worker) {
    return static_cast<char *>(shm_toc_lookup(contents, queues_key, false)) + worker * queue_size;
}

} // namespace

Workers::Workers(const char *entry, std::string_view task, int count) {
    EnterParallelMode();
    context_ = CreateParallelContext("scd2", entry, count);
    const std::array<size_t, key_count> sizes{task.size(), sizeof(Tickets), count * queue_size};
    for (size_t size : sizes)
        shm_toc_estimate_chunk(&context_->estimator, size);
    shm_toc_estimate_keys(&context_->estimator, key_count);
    InitializeParallelDSM(context_);

    shm_toc *contents = context_->toc;
    for (int key = 0; key < key_count; key++)
        shm_toc_insert(contents, key, shm_toc_allocate(contents, sizes[key]));
    task.copy(static_cast<char *>(shm_toc_lookup(contents, task_key, false)), task.size());
    tickets_ = new (shm_toc_lookup(contents, tickets_key, false)) Tickets();
    for (int i = 0; i < context_->nworkers; i++)
        shm_mq_set_receiver(shm_mq_create(queue_place(contents, i), queue_size), MyProc);

    LaunchParallelWorkers(context_);
    for (int i = 0; i < context_->nworkers_launched; i++)
        queues_.push(shm_mq_attach(reinterpret_cast<shm_mq *>(queue_place(contents, i)), context_->seg,
                                   context_->worker[i].bgwhandle));
}

bool Workers::need_leader() const {
    return parallel_leader_participation || context_->nworkers_launched == 0;
}

void Workers::receive(Receiver receiver) {
    for (int i = queues_.size() - 1; i >= 0; i--) {
        Size size;
        void *message;
        shm_mq_result result;
        while ((result = shm_mq_receive(queues_[i], &size, &message, true)) == SHM_MQ_SUCCESS) {
            CHECK_FOR_INTERRUPTS();
            receiver({static_cast<const char *>(message), size});
        }
        if (result == SHM_MQ_DETACHED) {
            std::swap(queues_[i], queues_.last());
            shm_mq_detach(queues_.pop());
        }
    }
}

int Workers::finish(Receiver receiver) {
    for (receive(receiver); !queues_.empty(); receive(receiver)) {
        WaitLatch(MyLatch, WL_LATCH_SET | WL_EXIT_ON_PM_DEATH, 0, PG_WAIT_EXTENSION);
        ResetLatch(MyLatch);
        CHECK_FOR_INTERRUPTS();
    }
    WaitForParallelWorkersToFinish(context_);
    const int launched = context_->nworkers_launched;
    DestroyParallelContext(context_);
    ExitParallelMode();
    return launched;
}

Leader::Leader(dsm_segment *segment, shm_toc *contents)
    : task_(static_cast<char *>(shm_toc_lookup(contents, task_key, false))),
      tickets_(static_cast<Tickets *>(shm_toc_lookup(contents, tickets_key, false))) {
    auto *queue = reinterpret_cast<shm_mq *>(queue_place(contents, ParallelWorkerNumber));
    shm_mq_set_sender(queue, MyProc);
    queue_ = shm_mq_attach(queue, segment, nullptr);
}

void Leader::send_list(std::span<shm_mq_iovec> pieces) const {
    if (shm_mq_sendv(queue_, pieces.data(), pieces.size(), false, false) != SHM_MQ_SUCCESS)
        ereport(ERROR, errcode(ERRCODE_CONNECTION_FAILURE), errmsg("lost connection to the parallel leader"));
}

} // namespace scd2::exec
