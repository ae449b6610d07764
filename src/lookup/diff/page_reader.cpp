#include "lookup/diff/page_reader.h"

namespace scd2::lookup {
namespace {

using table::Meta;

int position_of(const Table &target, Meta meta) {
    return pg::find_column(target.history.all_columns, target.history.layout.meta[meta]);
}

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
        leader_.send(exec::bytes_of(Heading{}), exec::bytes_in(versions));
    }

private:
    const exec::Leader &leader_;
};

void deliver(std::string_view message, Finds &finds) {
    const auto &heading = *reinterpret_cast<const Heading *>(message.data());
    message.remove_prefix(sizeof(heading));
    if (heading.order_size == 0)
        finds.add_spanning(exec::items_in<Spanning>(message));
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

void PageReader::read_all() {
    exec::run(heap_, {"scd2_read_pages",
                      [&](exec::Parcel &task) {
                          task.put(target_.history.relid);
                          task.put(window_);
                      },
                      [&](exec::Share &share) { read(share); },
                      [&](std::string_view message) {
                          deliver(message, finds_);
                          return true;
                      }});
}

PARALLEL_WORKER(scd2_read_pages) {
    exec::ScanWorker worker(segment, contents);
    const Table &target = Table::of_table(worker.task.take<Oid>());
    Sender sender(worker);
    PageReader(target, worker.task.take<Window>(), worker.heap, sender).read(worker.share);
    worker.finish();
}

void PageReader::read(exec::Share &share) {
    bool selected = false;
    auto sift = [&](exec::Row &row) {
        Window::End end = target_.history.real_end(row.word(end_));
        std::optional<Timestamp> start = row.word(start_);
        selected = start && window_.selects(*start, end);
        return selected || (start && window_.is_spanned(*start, end));
    };
    share.scan(sift, [&](exec::Row &row, exec::RowId address) {
        if (selected)
            finds_.add_selected(in_full(row));
        else
            spanning_[spanning_count_++] = {hash_(key_of_(row)), address};
        if (spanning_count_ == spanning_.size())
            flush_spanning();
        return true;
    });
    flush_spanning();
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
