// Containers owned by memory contexts. ereport() skips destructors, so nothing here may need one.
#pragma once

#include "pg/server.h"

namespace scd2::pg {

template <class T>
T *allocate(size_t count, MemoryContext context = CurrentMemoryContext) {
    static_assert(std::is_trivially_destructible_v<T>, "a memory context never runs destructors");
    return static_cast<T *>(
        MemoryContextAllocExtended(context, count * sizeof(T), MCXT_ALLOC_HUGE | MCXT_ALLOC_ZERO));
}

template <class T, class... Arguments>
T *make(Arguments &&...arguments) {
    return new (allocate<T>(1)) T(std::forward<Arguments>(arguments)...);
}

// A growable array in the context that was current when it was made. Copies share their items, so only
// one of them may grow afterwards.
template <class T>
class Vec {
public:
    Vec() = default;
    Vec(std::initializer_list<T> items) {
        for (const T &item : items)
            push(item);
    }

    T &push(const T &item) {
        if (size_ == capacity_) {
            capacity_ = std::max(8, capacity_ * 2);
            T *larger = allocate<T>(capacity_, context_);
            std::copy(begin(), end(), larger);
            items_ = larger;
        }
        return items_[size_++] = item;
    }

    void clear() { size_ = 0; }
    T pop() { return items_[--size_]; }

    void push_once(const T &item) {
        if (!contains(item))
            push(item);
    }

    void append(const Vec &other) {
        for (const T &item : other)
            push(item);
    }

    template <class Function>
    auto map(Function function) const {
        Vec<std::invoke_result_t<Function, const T &>> result;
        for (const T &item : *this)
            result.push(function(item));
        return result;
    }

    bool contains(const T &item) const { return std::find(begin(), end(), item) != end(); }
    int size() const { return size_; }
    bool empty() const { return size_ == 0; }
    T &operator[](int i) const { return items_[i]; }
    T &last() const { return items_[size_ - 1]; }
    T *begin() const { return items_; }
    T *end() const { return items_ + size_; }

private:
    MemoryContext context_ = CurrentMemoryContext;
    T *items_ = nullptr;
    int size_ = 0;
    int capacity_ = 0;
};

// The items of a sorted range that have this value. Clang 14 cannot compile std::ranges::equal_range().
template <class Range, class Value, class Projection>
auto equal_span(const Range &range, const Value &value, Projection projection) {
    return std::span(std::ranges::lower_bound(range, value, {}, projection),
                     std::ranges::upper_bound(range, value, {}, projection));
}

// A context for what is needed only while one row is handled.
class Scratch {
public:
    Scratch() { context_ = AllocSetContextCreate(CurrentMemoryContext, "scd2 row", ALLOCSET_DEFAULT_SIZES); }

    template <class Body>
    void use(Body body) const {
        MemoryContext outer = MemoryContextSwitchTo(context_);
        body();
        MemoryContextSwitchTo(outer);
        if (!context_->isReset)
            MemoryContextReset(context_);
    }

    // For what must last until the next call.
    template <class Body>
    void replace(Body body) const {
        if (!context_->isReset)
            MemoryContextReset(context_);
        MemoryContext outer = MemoryContextSwitchTo(context_);
        body();
        MemoryContextSwitchTo(outer);
    }

private:
    MemoryContext context_;
};

template <class Signature>
class Callback;

// A borrowed lambda, for parameters only: std::function would need its destructor.
template <class Result, class... Arguments>
class Callback<Result(Arguments...)> {
public:
    template <class Lambda>
    Callback(const Lambda &lambda)
        : lambda_(&lambda), call_([](const void *self, Arguments... arguments) -> Result {
              return (*static_cast<const Lambda *>(self))(arguments...);
          }) {}

    Result operator()(Arguments... arguments) const { return call_(lambda_, arguments...); }

private:
    const void *lambda_;
    Result (*call_)(const void *, Arguments...);
};

} // namespace scd2::pg
