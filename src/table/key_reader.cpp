#include "table/key_reader.h"

namespace scd2::table {

KeyReader::KeyReader(const Key &key)
    : size_(key.size()), inputs_(key.columns_used()),
      input_row_(pg::make_virtual_slot(pg::descriptor_of(key.columns))), fixed_text_(key.fixed_text) {
    for (int i = 0; i < size_; i++)
        if ((columns_[i] = key.parts[i].expression.column()) < 0)
            // Planning already evaluates the constant parts.
            fixed_text_([&] { computed_.push({i, pg::Evaluator(key.parts[i].expression.tree)}); });
}

void KeyReader::compute(pg::Row &row) {
    for (int column : inputs_)
        pg::set(input_row_, column, row[column]);
    fixed_text_([&] {
        for (const Computed &computed : computed_)
            parts_[computed.part] = computed.evaluate(input_row_);
    });
}

} // namespace scd2::table
