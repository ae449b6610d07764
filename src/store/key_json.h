// A key as users see it in results: an object from each part's name to its value.
#pragma once

#include "pg/json.h"
#include "table/key.h"

namespace scd2::store {

class KeyJson {
public:
    explicit KeyJson(const table::Key &key)
        : parts_(key.values()), slot_(pg::make_virtual_slot(pg::descriptor_of(parts_))) {
        for (int i = 0; i < parts_.size(); i++)
            to_json_.push({parts_, i});
    }

    NullableDatum operator()(pg::Values key) const {
        pg::Values(slot_).assign(key, parts_.size());
        pg::JsonObject object;
        for (int i = 0; i < parts_.size(); i++)
            object.add(parts_[i].name, to_json_[i](slot_));
        return pg::present(object.finish());
    }

private:
    pg::Columns parts_;
    TupleTableSlot *slot_;
    pg::Vec<pg::ToJson> to_json_;
};

} // namespace scd2::store
