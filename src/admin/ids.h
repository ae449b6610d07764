// Finding the versions that share a dbt_scd_id.
#pragma once

#include "admin/versions.h"
#include "pg/spool.h"

namespace scd2::admin {

// Sorts versions by id, each with its key and a `Note` of the caller's.
template <class Note>
class IdSorter {
    static_assert(std::is_trivially_copyable_v<Note>);

public:
    explicit IdSorter(const table::Key &key)
        : sorter_(columns(key), 2, maintenance_work_mem / 4),
          key_(pg::make_virtual_slot(pg::descriptor_of(key.values()))),
          row_(MakeSingleTupleTableSlot(sorter_.blank()->tts_tupleDescriptor, &TTSOpsMinimalTuple)) {}

    // A version that `yields` does not make the id of one that does not a repeated one.
    void add(NullableDatum id, const TupleTableSlot *key, const Note &note, bool yields = false) {
        TupleTableSlot *row = sorter_.blank();
        pg::set(row, id_field, id);
        pg::set(row, yields_field, pg::present(BoolGetDatum(yields)));
        pg::set(row, note_field,
                pg::present(PointerGetDatum(
                    cstring_to_text_with_len(reinterpret_cast<const char *>(&note), sizeof note))));
        for (int i = 0; i < key_->tts_nvalid; i++)
            pg::set(row, key_field + i, pg::get(key, i));
        sorter_.add(row);
    }

    // The handler runs in a memory context that is reset after each version. NULL ids are never repeated.
    void each(pg::Callback<void(NullableDatum id, bool repeated, const TupleTableSlot *key, Note)> handler) {
        pg::Scratch scratch;
        bool repeats_previous = false;
        for (sorter_.start(); sorter_.current();)
            scratch.use([&] {
                CHECK_FOR_INTERRUPTS();
                ExecCopySlot(row_, sorter_.current());
                slot_getallattrs(row_);
                sorter_.advance();
                NullableDatum id = pg::get(row_, id_field);
                auto equals_next = [&](int fields) {
                    return !id.isnull && sorter_.current() &&
                           sorter_.compare(row_, sorter_.current(), fields) == 0;
                };
                for (int i = 0; i < key_->tts_nvalid; i++)
                    pg::set(key_, i, pg::get(row_, key_field + i));
                Note note;
                memcpy(&note, VARDATA_ANY(DatumGetPointer(row_->tts_values[note_field])), sizeof note);
                handler(id, repeats_previous || equals_next(2), key_, note);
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

    pg::Sorter sorter_;
    TupleTableSlot *key_;
    TupleTableSlot *row_;
};

} // namespace scd2::admin
