#include "runlog/kept.h"

#include "pg/errors.h"
#include "pg/transaction.h"
#include "runlog/access.h"
#include "runlog/undo_record.h"

extern "C" {
#include "utils/array.h"
}

namespace scd2::runlog {
namespace {

void pack_time(StringInfo out, std::optional<Timestamp> time) {
    pq_sendbyte(out, time.has_value());
    pq_sendint64(out, time.value_or(0));
}

std::optional<Timestamp> unpack_time(Unpacker &in) {
    const bool given = in.byte();
    const Timestamp time = in.number();
    return given ? std::optional(time) : std::nullopt;
}

// What comes before a version's values.
void unpack_head(Unpacker &in, KeptVersion &kept) {
    store::Version &version = kept.version;
    kept.survivor = unpack_time(in);
    const Timestamp end = in.number();
    version.period = {kept.entry.time, end, true, end == rules::infinity};
    version.updated_at = unpack_time(in);
    version.tombstone = kept.entry.flag == removed_tombstone;
    version.id = pg::text_value(in.text());
}

// Parts are copied out first, because reading their values may run a type's code, which the owner must not.
// A column goes by its number, which follows renames, unless the table has been replaced since.
enum Field { kind_field, run_field, part_field, names_field, data_field };

exec::Spool copy_parts(const table::History &history, const pg::Strings &kinds, int64 first, int64 last) {
    exec::Spool parts(
        {{"kind", TEXTOID}, {"run", INT8OID}, {"part", INT8OID}, {"names", TEXTARRAYOID}, {"data", BYTEAOID}},
        1024);
    stream_as_owner(R"(
        SELECT kind, run_id, part,
               CASE WHEN relid = $2 THEN ARRAY(SELECT attname::text FROM unnest(attnums) WITH ORDINALITY AS c (attnum, n)
                                               JOIN pg_attribute USING (attnum) WHERE attrelid = $2 ORDER BY n)
                    ELSE names END, data
        FROM {schema}.scd2_kept WHERE table_id = $1::uuid AND kind = ANY ($3) AND run_id BETWEEN $4 AND $5
        ORDER BY run_id DESC)",
                    {history.layout.id, history.relid, kinds, first, last},
                    [&](TupleTableSlot *row) { parts.add(row); });
    return parts;
}

// For each value of a kept version, its position among `columns`, or -1.
pg::Vec<int> positions_in(const pg::Columns &columns, const TupleTableSlot *part) {
    return pg::strings_of(pg::get(part, names_field).value).map([&](const char *name) {
        return name ? pg::find_column(columns, name) : -1;
    });
}

std::string_view without_values(const Entry &entry, const pg::Vec<int> &erased) {
    Unpacker in(entry.body);
    KeptVersion kept{0, entry};
    unpack_head(in, kept);
    StringInfo out = makeStringInfo();
    appendBinaryStringInfo(out, entry.body.data(), entry.body.size() - in.rest().size());
    for (int position : erased) {
        const char *text = in.text();
        pack_text(out, position < 0 ? text : nullptr);
    }
    return {out->data, static_cast<size_t>(out->len)};
}

// Since it was kept, its column may have got another type, a domain a constraint, or an enum another label.
bool is_refused_value(const ErrorData &error) {
    return pg::is_data_error(error) ||
           ERRCODE_TO_CATEGORY(error.sqlerrcode) == ERRCODE_INTEGRITY_CONSTRAINT_VIOLATION ||
           ERRCODE_TO_CATEGORY(error.sqlerrcode) == ERRCODE_SYNTAX_ERROR_OR_ACCESS_RULE_VIOLATION;
}

} // namespace

VersionPacker::VersionPacker(const pg::Columns &columns) {
    for (const pg::Column &column : columns) {
        fmgr_info(pg::output_function(column.type), &outputs_.push({}));
        fixed_text_.include(column.type);
    }
}

std::string_view VersionPacker::operator()(const store::Version &version, std::optional<Timestamp> survivor,
                                           const pg::Vec<int> &wanted) {
    resetStringInfo(body_);
    pack_time(body_, survivor);
    pq_sendint64(body_, version.period.end);
    pack_time(body_, version.updated_at);
    pack_text(body_, version.id.isnull ? nullptr : pg::string_of(version.id.value));
    fixed_text_([&] {
        for (int i = 0; i < outputs_.size(); i++) {
            const bool null = version.values.nulls[i] || !(wanted.empty() || wanted.contains(i));
            pack_text(body_, null ? nullptr : OutputFunctionCall(&outputs_[i], version.values.datums[i]));
        }
    });
    return {body_->data, static_cast<size_t>(body_->len)};
}

void each_kept_version(const table::History &history, const pg::Columns &columns, int64 first, int64 last,
                       pg::Callback<void(const KeptVersion &)> handler) {
    exec::Spool parts = copy_parts(history, {"edits"}, first, last);
    table::FixedText fixed_text;
    for (const pg::Column &column : columns)
        fixed_text.include(column.type);
    AttInMetadata *inputs = TupleDescGetAttInMetadata(pg::descriptor_of(columns));
    const pg::Values values = pg::Values::allocate(columns.size());
    pg::Scratch part_scratch;
    pg::Scratch scratch;
    auto read = [&](KeptVersion &kept, const pg::Vec<int> &positions) {
        Unpacker in(kept.entry.body);
        unpack_head(in, kept);
        std::fill_n(values.nulls, columns.size(), true);
        const int *next = positions.begin();
        // After an error, it goes on with the next value.
        auto read_rest = [&] {
            while (next != positions.end()) {
                const int i = *next++;
                if (const char *text = in.text(); text && i >= 0)
                    values.set(i,
                               pg::present(InputFunctionCall(&inputs->attinfuncs[i], const_cast<char *>(text),
                                                             inputs->attioparams[i], columns[i].typmod)));
            }
        };
        while (pg::catching([&] { fixed_text(read_rest); },
                            [](const ErrorData &error) { return is_refused_value(error); }))
            kept.unreadable.push(next[-1]);
        kept.version.values = values;
        handler(kept);
    };
    while (TupleTableSlot *part = parts.next())
        part_scratch.use([&] {
            const pg::Vec<int> positions = positions_in(columns, part);
            bool *has_column = pg::allocate<bool>(columns.size());
            for (int i = 0; i < columns.size(); i++)
                has_column[i] = positions.contains(i);
            for (Unpacker in(pg::view_of(pg::get(part, data_field).value)); in.has_more();) {
                CHECK_FOR_INTERRUPTS();
                KeptVersion kept{
                    DatumGetInt64(pg::get(part, run_field).value), in.entry(), {}, {}, has_column};
                if (kept.entry.flag != touched_boundary)
                    scratch.use([&] { read(kept, positions); });
            }
        });
    parts.end();
}

void each_kept_entry(const table::History &history, const char *kind, int64 first, const pg::Columns &columns,
                     pg::Callback<void(int64, const Entry &, const pg::Vec<int> &)> handler) {
    exec::Spool parts = copy_parts(history, {kind}, first, PG_INT64_MAX);
    while (TupleTableSlot *part = parts.next()) {
        const auto *positions = pg::make<pg::Vec<int>>(positions_in(columns, part));
        for (Unpacker in(pg::view_of(pg::get(part, data_field).value)); in.has_more();)
            handler(DatumGetInt64(pg::get(part, run_field).value), in.entry(), *positions);
    }
    parts.end();
}

void keep(const table::History &history, const char *kind, int64 run_id, Parts &parts,
          const pg::Columns &columns) {
    static SPIPlanPtr plan = nullptr;
    int64 part = 0;
    parts.each([&](Datum data, Timestamp latest) {
        run_as_owner(plan, R"(
            INSERT INTO {schema}.scd2_kept
            VALUES ($1::uuid, $2, $3, $4, clock_timestamp(), $5, $6,
                    ARRAY(SELECT attnum FROM unnest($7) WITH ORDINALITY AS c (name, n)
                          JOIN pg_attribute ON attrelid = $6 AND attname = name::name ORDER BY n), $7, $8))",
                     {history.layout.id,
                      kind,
                      run_id,
                      part++,
                      latest,
                      history.relid,
                      pg::names_of(columns),
                      {BYTEAOID, data}});
    });
}

static void each_entry(const char *statement, pg::Parameters parameters,
                       pg::Callback<void(const Entry &)> handler) {
    stream_as_owner(statement, parameters, [&](TupleTableSlot *row) {
        slot_getallattrs(row);
        for (Unpacker in(pg::view_of(pg::get(row, 0).value)); in.has_more();)
            handler(in.entry());
    });
}

void each_event(const table::History &history, Timestamp since, pg::Callback<void(const Entry &)> handler,
                int64 after_run) {
    each_entry(R"(
        SELECT data FROM {schema}.scd2_kept WHERE table_id = $1::uuid AND kind = 'events' AND latest >= $2 AND run_id > $3)",
               {history.layout.id, since, after_run}, handler);
}

void each_corrected(const table::History &history, pg::Callback<void(const Entry &)> handler) {
    each_entry(R"(
        SELECT data FROM {schema}.scd2_kept JOIN {schema}.scd2_run_log USING (table_id, run_id)
        WHERE table_id = $1::uuid AND kind = 'edits' AND action = 'correct' AND in_effect)",
               {history.layout.id}, handler);
}

void forget_events(const table::History &history) {
    static SPIPlanPtr plan = nullptr;
    run_as_owner(
        plan, "DELETE FROM {schema}.scd2_kept WHERE table_id = $1::uuid AND kind IN ('events', 'forgotten')",
        {history.layout.id});
}

pg::Vec<TimestampTz> observations(const table::History &history) {
    pg::Vec<TimestampTz> times;
    stream_as_owner(R"(
        SELECT run_at FROM {schema}.scd2_run_log WHERE table_id = $1::uuid AND action = 'snapshot' AND undone_by IS NULL
        UNION SELECT logged_at FROM {schema}.scd2_kept WHERE table_id = $1::uuid AND kind = 'observed' ORDER BY 1)",
                    {history.layout.id}, [&](TupleTableSlot *row) {
                        slot_getallattrs(row);
                        times.push(DatumGetTimestampTz(row->tts_values[0]));
                    });
    return times;
}

std::optional<Timestamp> prune_kept(const table::History &history, Timestamp before) {
    static SPIPlanPtr plan = nullptr;
    return run_as_owner(plan, R"(
        WITH gone AS (
            DELETE FROM {schema}.scd2_kept
            WHERE table_id = $1::uuid
              AND (kind = 'observed' AND logged_at < $2
                   OR kind = 'events' AND latest < $3 AND logged_at < now() - $4 * interval '24 hours')
            RETURNING latest)
        SELECT max(latest) FROM gone)",
                        {history.layout.id, pg::Parameter::time(history.scale.to_instant(before)), before,
                         int64{undo_days}})
        .number(0, 0);
}

void erase_kept(const table::History &history, pg::Callback<bool(uint64)> is_erased,
                const pg::Columns &columns) {
    static SPIPlanPtr plan = nullptr;
    exec::Spool parts = copy_parts(history, {"edits", "events", "forgotten", "survivors"}, 0, PG_INT64_MAX);
    pg::Scratch scratch;
    while (TupleTableSlot *part = parts.next()) {
        Datum data = 0;
        scratch.replace([&] {
            const pg::Vec<int> positions = positions_in(columns, part);
            if (!columns.empty() && std::ranges::count(positions, -1) == positions.size())
                return;
            const bool has_versions = pg::view_of(pg::get(part, kind_field).value) == "edits";
            StringInfoData out;
            pq_begintypsend(&out);
            bool changed = false;
            for (Unpacker in(pg::view_of(pg::get(part, data_field).value)); in.has_more();) {
                Entry entry = in.entry();
                const bool erased = is_erased(entry.key);
                changed |= erased;
                if (erased && !columns.empty() && !entry.body.empty())
                    entry.body = has_versions ? without_values(entry, positions) : "";
                if (!erased || !columns.empty())
                    pack(&out, entry);
            }
            data = changed ? PointerGetDatum(pq_endtypsend(&out)) : 0;
        });
        if (data)
            run_as_owner(plan,
                         "UPDATE {schema}.scd2_kept SET data = $5 WHERE (table_id, kind, run_id, part) = "
                         "($1::uuid, $2, $3, $4)",
                         {history.layout.id,
                          {TEXTOID, part->tts_values[kind_field]},
                          {INT8OID, part->tts_values[run_field]},
                          {INT8OID, part->tts_values[part_field]},
                          {BYTEAOID, data}});
    }
    parts.end();
}

} // namespace scd2::runlog
