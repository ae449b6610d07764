// Reading versions in order of key and time, and finding the changes between them.
#pragma once

#include "lookup/json.h"
#include "lookup/source.h"

namespace scd2::lookup {

// Times are on the table's scale.
struct Version {
    Datum row; // of the table's row type
    Datum *values;
    bool *nulls;
    Timestamp start;
    std::optional<Timestamp> end;
};

// One or both of the versions are there.
struct Change {
    const Version *before;
    const Version *after;

    // "insert", "update" or "delete", as text.
    Datum kind() const;
};

// Left to itself, the planner overrates walking the key's index for a small share of the versions.
enum class Order { by_any_plan, by_sorting };

// The query that a Timeline reads. Its trees must start with key_trees().
const char *versions_sql(const Source &source, const char *condition, Order order = Order::by_any_plan);
List *key_trees(const Source &source);

class Timeline {
public:
    // Called for each version with the one before it, or null for a key's first; then for its last, with
    // null.
    using Step = pg::Callback<void(const Version *previous, const Version *next)>;

    explicit Timeline(const Source &source);

    // Takes the query's next row. Run the query under the key's fixed_text.
    void add(TupleTableSlot *row, Step step);
    void finish(Step step);

    // These are for use during a step.
    // The key, as a jsonb object.
    Datum key();
    // Calls `each` with the position in columns() of every column that differs. A missing version is all
    // NULL.
    template <class Each>
    void compare(const Change &change, Each each) const {
        for (int i = 0; i < compared_.size(); i++) {
            auto value = [at = compared_[i].attribute](const Version *version) {
                return version ? NullableDatum{version->values[at], version->nulls[at]} : pg::null_value;
            };
            if (!compared_[i].equal(value(change.before), value(change.after)))
                each(i);
        }
    }

    // The columns that are not meta columns.
    const pg::Columns &columns() const { return columns_; }

private:
    struct Compared {
        int attribute;
        pg::Equality equal;
    };

    bool has_same_key(const TupleTableSlot *row) const;
    void start_key(const TupleTableSlot *row);
    const Version *hold(const TupleTableSlot *row);

    const Source &source_;
    pg::Columns columns_;
    TupleDesc row_type_;
    Oid end_type_;
    pg::Vec<Compared> compared_;

    pg::Vec<pg::Equality> key_equality_;
    TupleTableSlot *key_;
    pg::Vec<ToJson> key_to_json_;
    Datum key_json_ = 0;

    // A version is needed for two steps, so two places take turns.
    std::array<Version, 2> versions_{};
    std::array<StringInfoData, 2> bytes_{};
    const Version *previous_ = nullptr;
};

// Splits a step into what happened: an update, or else a deletion and an insertion, of which either may be
// missing. Versions that overlap, as dbt can leave them, count as an update.
template <class Each>
void for_each_change(const Version *previous, const Version *next, Each each) {
    if (previous && next && (!previous->end || *previous->end >= next->start))
        return each(Change{previous, next}, next->start);
    if (previous && previous->end)
        each(Change{previous, nullptr}, *previous->end);
    if (next)
        each(Change{nullptr, next}, next->start);
}

} // namespace scd2::lookup
