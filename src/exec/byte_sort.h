// Sorting records by keys that compare as bytes.
//
// The server's tuplesort chases a pointer for every tie and for every row that it returns. Here records are
// sorted in batches that fit the processor's cache, and each batch is kept as a run that is read in sequence.
#pragma once

#include "pg/memory.h"

extern "C" {
#include "utils/logtape.h"
}

namespace scd2::exec {

class ByteSort {
public:
    // Runs go to a temporary file once the memory is used up.
    explicit ByteSort(int kilobytes);

    void add(std::string_view key, std::string_view value);
    // Ends the input.
    void start();
    // The value with the next key. It is aligned for any type, and valid until the next call.
    std::optional<std::string_view> next();
    // The same for the key itself, which is aligned only if it has no value.
    std::optional<std::string_view> next_key();
    void end();

private:
    // The value and the key follow it.
    struct Record {
        uint32 key_size;
        uint32 value_size;

        std::string_view value() const { return {reinterpret_cast<const char *>(this + 1), value_size}; }
        std::string_view key() const { return {value().data() + value_size, key_size}; }
        size_t size() const { return MAXALIGN(sizeof(Record) + key_size + value_size); }
    };

    struct Entry {
        std::array<uint64, 2> prefix; // of the key, which settles most comparisons
        const Record *record;

        static Entry of(const Record *record);
        bool operator<(const Entry &other) const;
    };

    // Sorted records, in memory or on a tape.
    struct Run {
        Entry head;
        const char *rest;
        const char *end;
        LogicalTape *tape;
        char *buffer; // for a record from the tape

        bool advance();
        void close();
    };

    static void sort(std::span<Entry> entries);
    void flush_batch();
    LogicalTape *new_tape();
    void keep_tape(LogicalTape *tape);
    void begin_merge(std::span<Run *> runs);
    const Record *next_merged();

    MemoryContext context_;
    size_t batch_size_;
    size_t memory_left_; // for runs
    size_t largest_record_ = 0;

    // Records grow from the start of the batch, and their entries from its end.
    char *batch_ = nullptr;
    char *batch_free_ = nullptr;
    Entry *entries_ = nullptr;
    Entry *entries_end_ = nullptr;

    LogicalTapeSet *tapes_ = nullptr;
    pg::Vec<Run *> runs_;
    std::span<Run *> merging_; // a heap, with the least head first
    bool head_taken_ = false;
};

} // namespace scd2::exec
