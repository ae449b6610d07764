#include "store/shape.h"

extern "C" {
#include "access/relation.h"
}

namespace scd2::store {

Shape Shape::whole(const table::History &history, const pg::Columns &supplied) {
    pg::Columns columns;
    pg::Columns self_filled;
    columns.append(supplied);
    Relation relation = relation_open(history.relid, NoLock);
    for (const pg::Column &column : history.columns()) {
        if (pg::find_column(supplied, column.name) >= 0)
            continue;
        const auto *attribute =
            TupleDescAttr(RelationGetDescr(relation), get_attnum(history.relid, column.name) - 1);
        if (!attribute->attgenerated)
            (attribute->atthasdef || attribute->attidentity ? self_filled : columns).push(column);
    }
    relation_close(relation, NoLock);
    const int inserted = columns.size();
    columns.append(self_filled);
    return {columns, supplied.size(), inserted};
}

} // namespace scd2::store
