#include "table/key_reader.h"

namespace scd2::table {

KeyReader::KeyReader(const Key &key, const pg::Columns &row_columns)
    : size_(key.size()), input_row_(pg::make_virtual_slot(pg::descriptor_of(key.columns))),
      fixed_text_(key.fixed_text) {
    auto in_row = [&](int column) { return pg::find_column(row_columns, key.columns[column].name); };
    for (int column : key.columns_used())
        inputs_.push({column, in_row(column)});
    for (int i = 0; i < size_; i++) {
        const pg::Expression &part = key.parts[i].expression;
        columns_[i] = part.column() < 0 ? -1 : in_row(part.column());
        if (part.column() < 0)
            // Planning already evaluates the constant parts.
            fixed_text_([&] { computed_.push({i, pg::Evaluator(part.tree)}); });
    }
}

void KeyReader::compute(exec::Row &row) {
    for (auto [column, position] : inputs_)
        pg::set(input_row_, column, row[position]);
    fixed_text_([&] {
        for (const Computed &computed : computed_)
            parts_.set(computed.part, computed.evaluate(input_row_));
    });
}

} // namespace scd2::table
