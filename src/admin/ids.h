// Finding the versions that share a dbt_scd_id.
#pragma once

#include "admin/call.h"
#include "exec/spool.h"

namespace scd2::admin {

// Sorts versions by id, each with its key and a `Note` of the caller's.
template <class Note>
class IdSorter {
    static_assert(std::is_trivially_copyable_v<Note>);

public:
    explicit IdSorter(const table::Key &key)
        : key_size_(key.size()), sorter_(columns(key), 2, maintenance_work_mem / 4) {}

    // A version that `yields` does not make the id of one that does not a repeated one.
    void add(NullableDatum id, pg::Values key, const Note &note, bool yields = false) {
        TupleTableSlot *row = sorter_.blank();
        pg::set(row, id_field, id);
        pg::set(row, yields_field, pg::present(BoolGetDatum(yields)));
        pg::set(row, note_field,
                pg::present(PointerGetDatum(
                    cstring_to_text_with_len(reinterpret_cast<const char *>(&note), sizeof note))));
        pg::Values(row).from(key_field).assign(key, key_size_);
        sorter_.add(row);
    }

    // The handler runs in a memory context that is reset after each version. NULL ids are never repeated.
    void each(pg::Callback<void(NullableDatum id, bool repeated, pg::Values key, Note)> handler) {
        pg::Scratch scratch;
        bool repeats_previous = false;
        for (sorter_.start(); sorter_.current();)
            scratch.use([&] {
                CHECK_FOR_INTERRUPTS();
                const pg::Values row = sorter_.take();
                const NullableDatum id = row[id_field];
                auto equals_next = [&](int fields) {
                    return !id.isnull && sorter_.current() &&
                           sorter_.compare(row, sorter_.current(), fields) == 0;
                };
                Note note;
                memcpy(&note, VARDATA_ANY(DatumGetPointer(row.datums[note_field])), sizeof note);
                handler(id, repeats_previous || equals_next(2), row.from(key_field), note);
                repeats_previous = equals_next(1);
            });
        sorter_.end();
    }

private:
    enum Field { id_field, yields_field, note_field, key_field };

    static pg::Columns columns(const table::Key &key) {
        pg::Columns result{{"id", BYTEAOID}, {"yields", BOOLOID}, {"note", BYTEAOID}};
        result.append(key.values());
        return result;
    }

    int key_size_;
    exec::Sorter sorter_;
};

} // namespace scd2::admin
