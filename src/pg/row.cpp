#include "pg/row.h"

namespace scd2::pg {

Row::Row(int width) : deformed_(width) {
    int *positions = allocate<int>(width);
    std::iota(positions, positions + width, 0);
    positions_ = positions;
}

Row::Row(TupleDesc descriptor, const Vec<int> &positions)
    : positions_(positions.begin()), values_(allocate<Datum>(descriptor->natts)),
      nulls_(allocate<bool>(descriptor->natts)), descriptor_(descriptor) {
    auto *attributes = allocate<Attribute>(descriptor->natts);
    for (int i = 0; i < descriptor->natts; i++) {
        Form_pg_attribute attribute = TupleDescAttr(descriptor, i);
        attributes[i] = {attribute->attlen, static_cast<uint8>(att_align_nominal(1, attribute->attalign) - 1),
                         attribute->attbyval};
    }
    attributes_ = attributes;
}

// The server's heap_deform_tuple() cannot stop early, and its slots cost more than hashing the row does.
void Row::deform(int count) {
    const char *data = reinterpret_cast<const char *>(tuple_) + tuple_->t_hoff;
    const bits8 *present = tuple_->t_infomask & HEAP_HASNULL ? tuple_->t_bits : nullptr;
    const int stored = std::min<int>(count, HeapTupleHeaderGetNatts(tuple_));
    const Attribute *attributes = attributes_;
    Datum *values = values_;
    bool *nulls = nulls_;
    uint32 offset = offset_;
    int i = deformed_;
    for (; i < stored; i++) {
        if ((nulls[i] = present && att_isnull(i, present)))
            continue;
        const Attribute attribute = attributes[i];
        // Only a varlena with a short header is unaligned, and it does not start with a pad byte.
        if (attribute.length > 0 || !VARATT_NOT_PAD_BYTE(data + offset))
            offset = (offset + attribute.alignment_mask) & ~uint32{attribute.alignment_mask};
        const char *value = data + offset;
        if (attribute.length > 0) {
            values[i] = fetch_att(value, attribute.by_value, attribute.length);
            offset += attribute.length;
        } else {
            values[i] = PointerGetDatum(value);
            offset += VARSIZE_ANY(value);
        }
    }
    // Columns added since the tuple was written.
    for (; i < count; i++)
        values[i] = getmissingattr(descriptor_, i + 1, &nulls[i]);
    deformed_ = count;
    offset_ = offset;
}

} // namespace scd2::pg
