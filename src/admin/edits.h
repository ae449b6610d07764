// Changes to stored versions, collected first and then written as the caller would write them by hand.
#pragma once

#include "admin/versions.h"
#include "pg/spool.h"

namespace scd2::admin {

class Edits {
public:
    // `columns` are those that a change may give values for.
    explicit Edits(const table::History &history, const pg::Columns &columns = {});

    struct Change {
        std::optional<Datum> id = {};
        std::optional<Timestamp> start = {};
        std::optional<Timestamp> end = {};
        bool reopen = false;
        std::optional<Timestamp> updated_at = {};
        const NullableDatum *values = nullptr;
    };

    // A version may be given to these at most once.
    void remove(const Address &version);
    void change(const Address &version, const Change &change);

    int64 removed() const { return removals_.size(); }
    int64 changed() const { return changes_.size() + rewrites_.size(); }

    // Copies the versions that are about to be edited into a table with the same columns.
    void copy_into(const char *table);
    // Raises 40001 if any of them has been edited since it was read.
    void apply();
    void end();

private:
    pg::Strings assignments() const;

    const table::History &history_;
    pg::Columns columns_;
    pg::Spool removals_;
    pg::Spool changes_;
    pg::Spool rewrites_; // the changes that have values
    pg::Vec<table::Meta> assigned_;
};

} // namespace scd2::admin
