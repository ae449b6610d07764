// Parallel workers, which send what they find to the leader.
#pragma once

#include "pg/memory.h"

extern "C" {
#include "access/parallel.h"
}

namespace scd2::exec {

// Hands out the numbers from 0 up, each to one process.
class Tickets {
public:
    Tickets() { pg_atomic_init_u64(&next_, 0); }
    uint64 take() { return pg_atomic_fetch_add_u64(&next_, 1); }
    // All later numbers are too large to stand for anything.
    void stop() { pg_atomic_fetch_or_u64(&next_, uint64{1} << 62); }

private:
    pg_atomic_uint64 next_;
};

// The leader's side. It is in parallel mode from start to finish(). Workers read the active snapshot.
class Workers {
public:
    // Takes a message, which is aligned for any type.
    using Receiver = pg::Callback<void(std::string_view)>;

    // `entry` names a PARALLEL_WORKER. Each gets a copy of `task`. The server may have fewer to give.
    Workers(const char *entry, std::string_view task, int count);

    Tickets &tickets() const { return *tickets_; }
    // Whether the leader must do a share of the work too.
    bool need_leader() const;
    // Takes the messages that are waiting.
    void receive(Receiver receiver);
    // Takes all the others, and raises any worker's error. Returns how many workers there were.
    int finish(Receiver receiver);

private:
    ParallelContext *context_;
    Tickets *tickets_;
    pg::Vec<shm_mq_handle *> queues_; // of the workers that have not ended
};

// A worker's side.
class Leader {
public:
    Leader(dsm_segment *segment, shm_toc *contents);

    // It is aligned for any type.
    const char *task() const { return task_; }
    Tickets &tickets() const { return *tickets_; }
    // The pieces make one message.
    template <class... Pieces>
    void send(Pieces... pieces) const {
        std::array<shm_mq_iovec, sizeof...(pieces)> list{shm_mq_iovec{pieces.data(), pieces.size()}...};
        send_list(list);
    }

    // Sends off the last messages.
    void finish() const { shm_mq_detach(queue_); }

private:
    void send_list(std::span<shm_mq_iovec> pieces) const;

    const char *task_;
    Tickets *tickets_;
    shm_mq_handle *queue_;
};

template <class T>
std::string_view bytes_of(const T &value) {
    return {reinterpret_cast<const char *>(&value), sizeof(value)};
}

template <class T>
std::string_view bytes_in(std::span<T> items) {
    return {reinterpret_cast<const char *>(items.data()), items.size_bytes()};
}

template <class T>
std::span<const T> items_in(std::string_view message) {
    return {reinterpret_cast<const T *>(message.data()), message.size() / sizeof(T)};
}

} // namespace scd2::exec

// Defines a function that Workers can start.
#define PARALLEL_WORKER(name) extern "C" PGDLLEXPORT void name(dsm_segment *segment, shm_toc *contents)
