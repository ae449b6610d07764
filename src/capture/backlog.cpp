#include "capture/backlog.h"

namespace scd2::capture {

void Backlog::add(Format &format, TimestampTz time, const StringInfoData &message) {
    format.used = true;
    TupleTableSlot *row = changes_.blank();
    pg::set(row, 0, pg::present(PointerGetDatum(&format)));
    pg::set(row, 1, pg::nullable(time));
    pg::set(row, 2, pg::present(PointerGetDatum(cstring_to_text_with_len(message.data, message.len))));
    changes_.add(row);
}

void Backlog::each_change(pg::Callback<void(const Format &, TimestampTz, StringInfoData &)> handler) {
    const pg::Scratch scratch;
    changes_.rewind();
    while (const TupleTableSlot *row = changes_.next())
        scratch.use([&] {
            const std::string_view bytes = pg::view_of(row->tts_values[2]);
            StringInfoData message{const_cast<char *>(bytes.data()), static_cast<int>(bytes.size())};
            handler(*reinterpret_cast<const Format *>(DatumGetPointer(row->tts_values[0])),
                    DatumGetTimestampTz(row->tts_values[1]), message);
        });
}

} // namespace scd2::capture
