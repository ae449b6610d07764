#include "lookup/diff/page_reader.h"

namespace scd2::lookup {
namespace {

using table::Meta;

// Large enough for the kernel to read ahead, unless that would leave too few to share.
constexpr BlockNumber most_blocks_per_ticket = 2048;
constexpr BlockNumber least_tickets = 64;

int position_of(const Table &target, Meta meta) {
    return pg::find_column(target.history.all_columns, target.history.layout.meta[meta]);
}

// The leaves' block counts follow it, and then the plan as text.
struct Task {
    Oid table;
    Window window;
    int leaf_count;
};

// The start of a worker's message. Spanning versions follow if there is no order, and otherwise the order and
// the tuple.
struct Heading {
    uint64 key_hash;
    size_t order_size;
};

class Sender : public Finds {
public:
    explicit Sender(const exec::Leader &leader) : leader_(leader) {}

    void add_selected(const Selected &version) override {
        leader_.send(exec::bytes_of(Heading{version.key_hash, version.order.size()}), version.order,
                     version.tuple);
    }

    void add_spanning(std::span<const Spanning> versions) override {
        leader_.send(
            exec::bytes_of(Heading{}),
            std::string_view(reinterpret_cast<const char *>(versions.data()), versions.size_bytes()));
    }

private:
    const exec::Leader &leader_;
};

void deliver(std::string_view message, Finds &finds) {
    const auto &heading = *reinterpret_cast<const Heading *>(message.data());
    message.remove_prefix(sizeof(heading));
    if (heading.order_size == 0)
        finds.add_spanning(
            {reinterpret_cast<const Spanning *>(message.data()), message.size() / sizeof(Spanning)});
    else
        finds.add_selected(
            {heading.key_hash, message.substr(0, heading.order_size), message.substr(heading.order_size)});
}

} // namespace

bool PageReader::can_read(const Table &target) {
    const table::History &history = target.history;
    return exec::SortKey::can_write(target.key().values()) &&
           history.column(Meta::valid_from)->type == history.scale.type &&
           history.column(Meta::valid_to)->type == history.scale.type;
}

PageReader::PageReader(const Table &target, const Window &window, exec::HeapScan &heap, Finds &finds)
    : target_(target), window_(window), heap_(heap), finds_(finds),
      start_(position_of(target, Meta::valid_from)), end_(position_of(target, Meta::valid_to)),
      key_of_(target.key(), target.history.all_columns), hash_(target.key().values()),
      order_(target.key().values()) {}

void PageReader::read_all(const PlannedStmt *plan) {
    // The tables may grow meanwhile, so all go by the leader's sizes.
    const pg::Vec<BlockNumber> block_counts =
        heap_.leaves().map([](const exec::HeapScan::Leaf &leaf) { return leaf.block_count; });
    const int count = heap_.useful_workers();
    if (count == 0) {
        exec::Tickets tickets;
        return read_share(tickets, block_counts, [] {});
    }

    StringInfoData task;
    initStringInfo(&task);
    auto append = [&](std::string_view bytes) { appendBinaryStringInfo(&task, bytes.data(), bytes.size()); };
    append(exec::bytes_of(Task{target_.history.relid, window_, block_counts.size()}));
    for (BlockNumber blocks : block_counts)
        append(exec::bytes_of(blocks));
    append(nodeToString(plan));

    exec::Workers workers("scd2_read_pages", {task.data, task.len + size_t{1}}, count);
    auto receive = [&](std::string_view message) { deliver(message, finds_); };
    if (workers.need_leader())
        read_share(workers.tickets(), block_counts, [&] { workers.receive(receive); });
    workers.finish(receive);
}

PARALLEL_WORKER(scd2_read_pages) {
    const exec::Leader leader(segment, contents);
    const auto *task = reinterpret_cast<const Task *>(leader.task());
    const auto *block_counts = reinterpret_cast<const BlockNumber *>(task + 1);
    const char *plan = reinterpret_cast<const char *>(block_counts + task->leaf_count);

    const Table &target = Table::of_table(task->table);
    exec::HeapScan *heap = exec::HeapScan::of(castNode(PlannedStmt, stringToNode(plan)), true);
    Sender sender(leader);
    PageReader(target, task->window, *heap, sender)
        .read_share(leader.tickets(), {block_counts, block_counts + task->leaf_count}, [] {});
    heap->end();
    leader.finish();
}

void PageReader::read_share(exec::Tickets &tickets, std::span<const BlockNumber> block_counts,
                            pg::Callback<void()> pause) {
    uint64 drawn = tickets.take();
    uint64 ticket = 0;
    for (size_t leaf = 0; leaf < block_counts.size(); leaf++) {
        const uint64 count = block_counts[leaf];
        const uint64 step = std::clamp<uint64>(count / least_tickets, 1, most_blocks_per_ticket);
        for (uint64 first = 0; first < count; first += step) {
            if (ticket++ != drawn)
                continue;
            for (uint64 block = first; block < std::min(first + step, count); block++) {
                read_block(leaf, block);
                pause();
            }
            drawn = tickets.take();
        }
    }
    flush_spanning();
}

void PageReader::read_block(int leaf, BlockNumber block) {
    bool selected = false;
    auto sift = [&](exec::Row &row) {
        Window::End end = target_.history.real_end(row.word(end_));
        std::optional<Timestamp> start = row.word(start_);
        selected = start && window_.selects(*start, end);
        return selected || (start && window_.is_spanned(*start, end));
    };
    heap_.scan_block(leaf, block, sift, [&](exec::Row &row, exec::RowId address) {
        if (selected)
            finds_.add_selected(in_full(row));
        else
            spanning_[spanning_count_++] = {hash_(key_of_(row)), address};
        if (spanning_count_ == spanning_.size())
            flush_spanning();
        return true;
    });
}

Selected PageReader::read_again(exec::RowId address) {
    return in_full(heap_.fetch(address));
}

Selected PageReader::in_full(exec::Row &row) {
    const pg::Values key = key_of_(row);
    order_.clear();
    for (int part = 0; part < target_.key().size(); part++)
        order_.add(part, key[part]);
    order_.add_integer(row.word(start_).value_or(0));
    // NULL comes first, as in ORDER BY ... DESC.
    if (std::optional<Timestamp> end = row.word(end_))
        order_.add_integer(~*end);
    HeapTupleData tuple = row.as_tuple_of(target_.row_type);
    return {hash_(key), order_.bytes(), {reinterpret_cast<const char *>(tuple.t_data), tuple.t_len}};
}

void PageReader::flush_spanning() {
    if (spanning_count_ > 0)
        finds_.add_spanning({spanning_.data(), std::exchange(spanning_count_, 0)});
}

} // namespace scd2::lookup
