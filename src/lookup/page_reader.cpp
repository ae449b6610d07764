#include "lookup/page_reader.h"

#include <xxhash.h>

namespace scd2::lookup {
namespace {

using table::Meta;

// Large enough for the kernel to read ahead, unless that would leave too few to share.
constexpr BlockNumber most_blocks_per_ticket = 2048;
constexpr BlockNumber least_tickets = 64;

int position_of(const Source &source, Meta meta) {
    return pg::find_column(source.history.all_columns, source.history.layout.meta[meta]);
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
    explicit Sender(const pg::Leader &leader) : leader_(leader) {}

    void add_selected(const Selected &version) override {
        leader_.send(pg::bytes_of(Heading{version.key_hash, version.order.size()}), version.order,
                     version.tuple);
    }

    void add_spanning(std::span<const Spanning> versions) override {
        leader_.send(
            pg::bytes_of(Heading{}),
            std::string_view(reinterpret_cast<const char *>(versions.data()), versions.size_bytes()));
    }

private:
    const pg::Leader &leader_;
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

bool PageReader::can_read(const Source &source) {
    const table::History &history = source.history;
    return pg::SortKey::can_write(source.key().values()) &&
           history.column(Meta::valid_from)->type == history.scale.type &&
           history.column(Meta::valid_to)->type == history.scale.type;
}

PageReader::PageReader(const Source &source, const Window &window, pg::HeapScan &heap, Finds &finds)
    : source_(source), window_(window), heap_(heap), finds_(finds),
      start_(position_of(source, Meta::valid_from)), end_(position_of(source, Meta::valid_to)),
      key_of_(source.key(), source.history.all_columns), order_(source.key().values()) {}

void PageReader::read_all(const PlannedStmt *plan) {
    // The tables may grow meanwhile, so all go by the leader's sizes.
    const pg::Vec<BlockNumber> block_counts =
        heap_.leaves().map([](const pg::HeapScan::Leaf &leaf) { return leaf.block_count; });
    const int count = heap_.useful_workers();
    if (count == 0) {
        pg::Tickets tickets;
        return read_share(tickets, block_counts, [] {});
    }

    StringInfoData task;
    initStringInfo(&task);
    auto append = [&](std::string_view bytes) { appendBinaryStringInfo(&task, bytes.data(), bytes.size()); };
    append(pg::bytes_of(Task{source_.history.relid, window_, block_counts.size()}));
    for (BlockNumber blocks : block_counts)
        append(pg::bytes_of(blocks));
    append(nodeToString(plan));

    pg::Workers workers("scd2_read_pages", {task.data, task.len + size_t{1}}, count);
    auto receive = [&](std::string_view message) { deliver(message, finds_); };
    if (workers.need_leader())
        read_share(workers.tickets(), block_counts, [&] { workers.receive(receive); });
    workers.finish(receive);
}

PARALLEL_WORKER(scd2_read_pages) {
    const pg::Leader leader(segment, contents);
    const auto *task = reinterpret_cast<const Task *>(leader.task());
    const auto *block_counts = reinterpret_cast<const BlockNumber *>(task + 1);
    const char *plan = reinterpret_cast<const char *>(block_counts + task->leaf_count);

    const Source &source = Source::of_table(task->table);
    pg::HeapScan *heap = pg::HeapScan::of(castNode(PlannedStmt, stringToNode(plan)));
    Sender sender(leader);
    PageReader(source, task->window, *heap, sender)
        .read_share(leader.tickets(), {block_counts, block_counts + task->leaf_count}, [] {});
    heap->end();
    leader.finish();
}

void PageReader::read_share(pg::Tickets &tickets, std::span<const BlockNumber> block_counts,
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
    auto sift = [&](pg::Row &row) {
        Window::End end = source_.history.real_end(row.word(end_));
        std::optional<Timestamp> start = row.word(start_);
        selected = start && window_.selects(*start, end);
        return selected || (start && window_.is_spanned(*start, end));
    };
    heap_.scan_block(leaf, block, sift, [&](pg::Row &row, pg::Address address) {
        if (selected)
            finds_.add_selected(in_full(row));
        else
            spanning_[spanning_count_++] = {write_key(row), address};
        if (spanning_count_ == spanning_.size())
            flush_spanning();
        return true;
    });
}

Selected PageReader::read_again(pg::Address address) {
    return in_full(heap_.fetch(address));
}

// Starts the order with the row's key, and returns the key's hash.
uint64 PageReader::write_key(pg::Row &row) {
    order_.clear();
    int position = 0;
    for (NullableDatum part : key_of_(row))
        order_.add(position++, part);
    return XXH3_64bits(order_.bytes().data(), order_.bytes().size());
}

Selected PageReader::in_full(pg::Row &row) {
    const uint64 key_hash = write_key(row);
    order_.add_integer(row.word(start_).value_or(0));
    // NULL comes first, as in ORDER BY ... DESC.
    if (std::optional<Timestamp> end = row.word(end_))
        order_.add_integer(~*end);
    HeapTupleData tuple = row.as_tuple_of(source_.row_type);
    return {key_hash, order_.bytes(), {reinterpret_cast<const char *>(tuple.t_data), tuple.t_len}};
}

void PageReader::flush_spanning() {
    if (spanning_count_ > 0)
        finds_.add_spanning({spanning_.data(), std::exchange(spanning_count_, 0)});
}

} // namespace scd2::lookup
