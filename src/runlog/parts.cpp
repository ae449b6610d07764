#include "runlog/parts.h"

extern "C" {
#include "mb/pg_wchar.h"
}

namespace scd2::runlog {

// In UTF-8, since a dump may go to a database with another encoding.
void pack_text(StringInfo out, const char *text) {
    pq_sendbyte(out, text != nullptr);
    if (!text)
        return;
    if (GetDatabaseEncoding() != PG_SQL_ASCII)
        text = pg_server_to_any(text, strlen(text), PG_UTF8);
    appendBinaryStringInfo(out, text, strlen(text) + 1);
}

const char *Unpacker::text() {
    if (!byte())
        return nullptr;
    const std::string_view text = take(std::min(rest_.find('\0'), rest_.size()) + 1);
    return GetDatabaseEncoding() == PG_SQL_ASCII ? text.data()
                                                 : pg_any_to_server(text.data(), text.size() - 1, PG_UTF8);
}

StringInfo Parts::next() {
    if (part_ && part_->len < part_bytes)
        return part_;
    // Entries may come from within a subtransaction, which the list must outlast.
    MemoryContext outer = MemoryContextSwitchTo(context_);
    ResourceOwner outer_owner = std::exchange(CurrentResourceOwner, owner_);
    if (!part_) {
        part_ = makeStringInfo();
        part_->len = VARHDRSZ;
    } else {
        if (!full_)
            full_ = pg::make<exec::Spool>(pg::Columns{{"part", BYTEAOID}, {"latest", INT8OID}}, 1024);
        pg::set(full_->blank(), 0, pg::present(take_part()));
        pg::set(full_->blank(), 1, pg::nullable(std::exchange(latest_, DT_NOBEGIN)));
        full_->add(full_->blank());
    }
    CurrentResourceOwner = outer_owner;
    MemoryContextSwitchTo(outer);
    return part_;
}

void pack(StringInfo out, const Entry &entry) {
    pq_sendint64(out, entry.key);
    pq_sendint64(out, entry.time);
    pq_sendbyte(out, entry.flag);
    pq_sendint32(out, entry.body.size());
    if (!entry.body.empty())
        appendBinaryStringInfoNT(out, entry.body.data(), entry.body.size());
}

void Parts::add(const Entry &entry) {
    pack(next(), entry);
    latest_ = std::max(latest_, entry.time);
}

// It is valid until the next entry is added.
Datum Parts::take_part() {
    SET_VARSIZE(part_->data, std::exchange(part_->len, VARHDRSZ));
    return PointerGetDatum(part_->data);
}

void Parts::each(pg::Callback<void(Datum, Timestamp)> handler) {
    if (full_) {
        while (TupleTableSlot *row = full_->next())
            handler(pg::get(row, 0).value, DatumGetInt64(pg::get(row, 1).value));
        std::exchange(full_, nullptr)->end();
    }
    if (part_ && part_->len > VARHDRSZ)
        handler(take_part(), latest_);
}

} // namespace scd2::runlog
