// Plain values in a row of bytes, for another process of this server to take out in the same order.
#pragma once

#include "pg/memory.h"

namespace scd2::exec {

class Parcel {
public:
    Parcel() { initStringInfo(&bytes_); }

    template <class T>
    void put_all(std::span<T> items) {
        static_assert(std::is_trivially_copyable_v<T>);
        const uint64 count = items.size();
        append(&count, sizeof(count));
        append(items.data(), items.size_bytes());
    }
    template <class T>
    void put(const T &item) {
        put_all(std::span(&item, 1));
    }
    void put_text(const char *text) { put_all(std::span(text, strlen(text) + 1)); }

    std::string_view bytes() const { return {bytes_.data, static_cast<size_t>(bytes_.len)}; }

private:
    void append(const void *data, size_t size) {
        if (size > 0)
            appendBinaryStringInfo(&bytes_, static_cast<const char *>(data), size);
        appendStringInfoSpaces(&bytes_, MAXALIGN(size) - size);
    }

    StringInfoData bytes_;
};

// The values stay where they are, so the bytes must be aligned for any type.
class ParcelReader {
public:
    explicit ParcelReader(const char *bytes) : next_(bytes) {}

    template <class T>
    std::span<const T> take_all() {
        const std::span items(reinterpret_cast<const T *>(next_ + sizeof(uint64)),
                              *reinterpret_cast<const uint64 *>(next_));
        next_ += sizeof(uint64) + MAXALIGN(items.size_bytes());
        return items;
    }
    template <class T>
    const T &take() {
        return take_all<T>().front();
    }
    const char *take_text() { return take_all<char>().data(); }

private:
    const char *next_;
};

} // namespace scd2::exec
