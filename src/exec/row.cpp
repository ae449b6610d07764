#include "exec/row.h"

extern "C" {
#include "access/heaptoast.h"
}

namespace scd2::exec {

Row::Row(TupleDesc descriptor, const pg::Vec<int> &positions)
    : offsets_(pg::allocate<uint32>(descriptor->natts)), positions_(positions.begin()),
      descriptor_(descriptor) {
    while (leading_count_ < positions.size() && positions[leading_count_] == leading_count_)
        leading_count_++;
    auto *attributes = pg::allocate<Attribute>(descriptor->natts);
    for (int i = 0; i < descriptor->natts; i++) {
        Form_pg_attribute attribute = TupleDescAttr(descriptor, i);
        attributes[i] = {attribute->attlen, static_cast<uint8>(att_align_nominal(1, attribute->attalign) - 1),
                         attribute->attbyval};
        if (attribute->attlen != sizeof(int64) || attribute->attalign != TYPALIGN_DOUBLE)
            first_trailing_word_ = i + 1;
    }
    attributes_ = attributes;
}

// For a column that was added after the tuple was written.
NullableDatum Row::missing(int position) const {
    NullableDatum result;
    result.value = getmissingattr(descriptor_, position + 1, &result.isnull);
    return result;
}

HeapTupleData Row::as_tuple_of(TupleDesc type) {
    if (leading_count_ == type->natts && stored_count() == type->natts &&
        !(tuple_->t_infomask & HEAP_HASEXTERNAL))
        return tuple_in(tuple_, length_);

    auto *values = static_cast<Datum *>(palloc(type->natts * sizeof(Datum)));
    auto *nulls = static_cast<bool *>(palloc(type->natts * sizeof(bool)));
    for (int i = 0, column = 0; i < type->natts; i++) {
        NullableDatum value = TupleDescAttr(type, i)->attisdropped ? pg::null_value : (*this)[column++];
        values[i] = value.value;
        nulls[i] = value.isnull;
    }
    return *toast_build_flattened_tuple(type, values, nulls);
}

// The server's heap_deform_tuple() cannot stop early, and its slots cost more than hashing the row does.
void Row::walk(int count) {
    const char *bytes = data();
    const bits8 *bitmap = tuple_->t_infomask & HEAP_HASNULL ? tuple_->t_bits : nullptr;
    const Attribute *attributes = attributes_;
    uint32 *offsets = offsets_;
    uint32 offset = offset_;
    for (int i = walked_; i < count; i++) {
        if (bitmap && att_isnull(i, bitmap))
            continue;
        const Attribute attribute = attributes[i];
        const uint32 aligned = (offset + attribute.alignment_mask) & ~uint32{attribute.alignment_mask};
        if (attribute.length > 0) {
            offsets[i] = aligned;
            offset = aligned + attribute.length;
        } else if (likely(VARATT_IS_1B(bytes + offset) && !VARATT_IS_1B_E(bytes + offset))) {
            offsets[i] = offset;
            offset += VARSIZE_1B(bytes + offset);
        } else {
            // Only a one-byte header is unaligned, and it cannot be taken for padding.
            offsets[i] = VARATT_NOT_PAD_BYTE(bytes + offset) ? offset : aligned;
            offset = offsets[i] + VARSIZE_ANY(bytes + offsets[i]);
        }
    }
    walked_ = count;
    offset_ = offset;
}

} // namespace scd2::exec
