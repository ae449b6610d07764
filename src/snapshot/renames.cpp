#include "snapshot/renames.h"

#include "pg/settings.h"
#include "pg/transaction.h"
#include "snapshot/target.h"
#include "table/cluster.h"
#include "table/key_reader.h"

namespace scd2::snapshot {
namespace {

// A row as hashes, which do not tell a number from its text, or from the same number in a wider type.
struct Sample {
    uint64 key;
    uint64 *values; // 0 is NULL
    uint64 *stored = nullptr;
};

// Calls `each` with the key and the other columns of each row in `from`, which is a FROM clause and any more.
void read_hashes(const Target &target, const pg::Strings &key_columns, const pg::Strings &others,
                 const char *from, pg::Callback<void(uint64 key, std::span<const uint64> values)> each) {
    const table::Key &key = target.key;
    pg::Strings list;
    pg::Columns row_columns;
    for (int column : key.columns_used())
        list.push(psprintf("%s::%s", quote_identifier(key_columns[column]),
                           pg::type_sql(row_columns.push(key.columns[column]).type)));
    list.append(others.map(quote_identifier));
    const pg::Select select(psprintf("SELECT %s FROM %s", pg::join(list), from));
    const pg::Columns columns = pg::columns_of(select.columns());

    table::KeyReader key_of(key, row_columns);
    const runlog::LastingHash hash_key(key.values());
    pg::Vec<runlog::LastingHash> hash_value;
    for (int i = row_columns.size(); i < columns.size(); i++)
        hash_value.push(runlog::LastingHash({columns[i]}));
    select.stream([&](TupleTableSlot *slot) {
        slot_getallattrs(slot);
        exec::Row row;
        row.point_at(slot->tts_values, slot->tts_isnull);
        std::span values(pg::allocate<uint64>(others.size()), others.size());
        for (int i = 0, field = row_columns.size(); i < others.size(); i++, field++)
            values[i] = row[field].isnull ? 0 : hash_value[i](pg::Values(slot).from(field));
        each(hash_key(key_of(row)), values);
    });
}

// Some source rows, each with its key's open version if it has one.
pg::Vec<Sample> take_sample(const Target &target, const Source &source, const pg::Strings &added,
                            const pg::Strings &removed) {
    constexpr int most_comparisons = 1'000'000;
    const int size = std::clamp(most_comparisons / added.size() / removed.size(), 100, 20'000);
    MemoryContext context = CurrentMemoryContext;
    auto copy = [&](std::span<const uint64> values) {
        auto *place = pg::allocate<uint64>(values.size(), context);
        std::ranges::copy(values, place);
        return place;
    };
    pg::Vec<Sample> samples;
    read_hashes(target, pg::names_of(source.columns), added,
                psprintf("%s AS %s LIMIT %d", source.from_sql, quote_identifier(source.alias), size),
                [&](uint64 key, std::span<const uint64> values) {
                    samples.push({key, copy(values)});
                });
    std::ranges::sort(samples, {}, &Sample::key);

    const table::History &history = target.history;
    read_hashes(
        target, pg::names_of(target.key.columns), removed,
        psprintf("%s WHERE %s AND NOT %s", history.sql, history.is_open_sql(), history.is_tombstone_sql()),
        [&](uint64 key, std::span<const uint64> values) {
            for (Sample &sample : pg::equal_span(samples, key, &Sample::key))
                if (!sample.stored)
                    sample.stored = copy(values);
        });
    return samples;
}

// A column that mostly holds its default agrees with any other that does, so that value says nothing.
uint64 commonest(const pg::Vec<Sample> &samples, int column) {
    pg::Vec<uint64> values;
    for (const Sample &sample : samples)
        if (sample.stored && sample.stored[column])
            values.push(sample.stored[column]);
    std::ranges::sort(values);
    std::span<uint64> longest;
    for (uint64 *next = values.begin(); next != values.end();) {
        std::span same(next, std::upper_bound(next, values.end(), *next));
        longest = same.size() > longest.size() ? same : longest;
        next += same.size();
    }
    return longest.empty() ? 0 : longest[0];
}

// A key agrees if any of its rows does.
bool agree(const pg::Vec<Sample> &samples, int stored, uint64 usual, int given) {
    int64 keys = 0;
    int64 agreeing = 0;
    std::optional<uint64> counted;
    std::optional<uint64> agreed;
    for (const Sample &sample : samples) {
        if (!sample.stored || !sample.stored[stored] || sample.stored[stored] == usual)
            continue;
        keys += std::exchange(counted, sample.key) != sample.key;
        agreeing +=
            sample.stored[stored] == sample.values[given] && std::exchange(agreed, sample.key) != sample.key;
    }
    return table::is_nearly_all(agreeing, keys);
}

} // namespace

pg::Vec<Rename> find_renames(const table::History &history, const runlog::Memory &memory,
                             const Source &source) {
    pg::Vec<Rename> renames;
    for (int i = 0; i < memory.source_origins.size(); i++) {
        const char *from = memory.source_columns[i];
        const int64 *same = std::ranges::find(source.origins, memory.source_origins[i]);
        if (same == source.origins.end() || *same == 0)
            continue;
        const char *to = source.columns[same - source.origins.begin()].name;
        if (!pg::same(from, to) && pg::find_column(source.columns, from) < 0 &&
            pg::find_column(history.all_columns, from) >= 0 && pg::find_column(history.all_columns, to) < 0)
            renames.push({from, to});
    }
    return renames;
}

bool guard_against_renames(const Target &target, const Source &source, const pg::Strings &removed,
                           Guards &guards) {
    pg::Strings added;
    for (int column = 0; column < source.columns.size(); column++)
        if (target.evolution.fits[column].added) {
            // Only an empty table can lack a part of its key.
            if (target.key.columns_used().contains(column))
                return false;
            added.push(source.columns[column].name);
        }
    pg::Vec<Sample> samples;
    pg::with_new_snapshot([&] {
        table::cluster().portably(target.history,
                                  [&] { samples = take_sample(target, source, added, removed); });
    });

    pg::Strings changes;
    pg::Strings statements;
    pg::Vec<int> taken;
    for (int stored = 0; stored < removed.size(); stored++) {
        const uint64 usual = commonest(samples, stored);
        for (int given = 0; given < added.size(); given++) {
            CHECK_FOR_INTERRUPTS();
            if (taken.contains(given) || !agree(samples, stored, usual, given))
                continue;
            taken.push(given);
            changes.push(
                psprintf("%s to %s", quote_identifier(removed[stored]), quote_identifier(added[given])));
            statements.push(psprintf("ALTER TABLE %s RENAME COLUMN %s TO %s;", target.history.sql,
                                     quote_identifier(removed[stored]), quote_identifier(added[given])));
            break;
        }
    }
    if (!changes.empty())
        guards.trip(
            psprintf("the source of %s seems to have renamed %s", target.history.sql, pg::join(changes)),
            psprintf("To keep a renamed column's past with it, do: %s", pg::join(statements, " ")));
    return !changes.empty();
}

} // namespace scd2::snapshot
