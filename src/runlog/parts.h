// Many small entries, packed into values of a bounded size. Numbers are in network order, so parts can be
// dumped.
#pragma once

#include "exec/spool.h"

extern "C" {
#include "libpq/pqformat.h"
}

namespace scd2::runlog {

// Something about one key at one time.
struct Entry {
    uint64 key; // a hash
    Timestamp time;
    uint8 flag;
    std::string_view body;
};

void pack(StringInfo out, const Entry &entry);
void pack_text(StringInfo out, const char *text);

class Unpacker {
public:
    explicit Unpacker(std::string_view bytes) : rest_(bytes) {}

    bool has_more() const { return !rest_.empty(); }
    std::string_view rest() const { return rest_; }
    uint8 byte() { return take(1)[0]; }
    int64 number() { return pg_ntoh64(word<uint64>()); }
    const char *text(); // may be null
    Entry entry() {
        return {static_cast<uint64>(number()), number(), byte(), take(pg_ntoh32(word<uint32>()))};
    }

private:
    std::string_view take(size_t size) {
        if (size > rest_.size())
            ereport(ERROR, errcode(ERRCODE_DATA_CORRUPTED),
                    errmsg("the run log of scd2 has a damaged entry"));
        return std::exchange(rest_, rest_.substr(size)).substr(0, size);
    }
    template <class Word>
    Word word() {
        Word value;
        memcpy(&value, take(sizeof value).data(), sizeof value);
        return value;
    }

    std::string_view rest_;
};

class Parts {
public:
    static constexpr int part_bytes = 256 * 1024;

    // Where to write the next entry.
    StringInfo next();
    void add(const Entry &entry);
    bool empty() const { return !part_; }
    // Hands over each part as bytea, with the greatest time among its entries, and ends the list.
    void each(pg::Callback<void(Datum part, Timestamp latest)> handler);

private:
    Datum take_part();

    MemoryContext context_ = CurrentMemoryContext;
    ResourceOwner owner_ = CurrentResourceOwner;
    StringInfo part_ = nullptr;
    Timestamp latest_ = DT_NOBEGIN;
    exec::Spool *full_ = nullptr;
};

} // namespace scd2::runlog
