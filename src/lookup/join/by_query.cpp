// The server finds the matches, by whatever plan suits the condition. What remains is to find the gaps
// between them without sorting them all.
#include "exec/spool.h"
#include "lookup/join/join.h"
#include "pg/cursor.h"
#include "table/cluster.h"

namespace scd2::lookup {
namespace {

// A set of the numbers up to a limit.
class Numbers {
public:
    explicit Numbers(int kilobytes)
        : limit_(std::min<int64>(kilobytes * INT64CONST(1024), MaxAllocSize / 2) * 8) {
        initStringInfo(&bits_);
    }

    // Returns false for a number beyond the limit.
    bool add(int64 number) {
        if (number >= limit_)
            return false;
        while (bits_.len <= number / 8)
            appendStringInfoChar(&bits_, 0);
        bits_.data[number / 8] |= 1 << (number % 8);
        return true;
    }

    bool contains(int64 number) const {
        return number / 8 < bits_.len && (bits_.data[number / 8] & (1 << (number % 8)));
    }

private:
    int64 limit_;
    StringInfoData bits_;
};

// Which parts of a's versions have a match. In most plans a version's matches arrive together and join up to
// cover all of it, which one bit records. Only other pieces are sorted.
class Coverage {
public:
    explicit Coverage(const Join &join)
        : join_(join), covered_(work_mem), pieces_({{"number", INT8OID},
                                                    {"piece start", TIMESTAMPTZOID},
                                                    {"piece end", TIMESTAMPTZOID},
                                                    {"start", TIMESTAMPTZOID},
                                                    {"end", TIMESTAMPTZOID},
                                                    {"row", get_rel_type_id(join.a.history.relid)}},
                                                   2, work_mem) {
        initStringInfo(&row_);
    }

    void add(int64 number, const JoinVersion &version, Span match) {
        if (number == number_ && match.start <= piece_.end && piece_.start <= match.end) {
            piece_ = {std::min(piece_.start, match.start), std::max(piece_.end, match.end)};
            return;
        }
        set_piece_aside();
        number_ = number;
        piece_ = match;
        version_ = {version.period, copy_row(&row_, version.row)};
    }

    void end_matches() {
        set_piece_aside();
        pieces_.start();
    }

    // Adds one version's gaps to the output. Returns false if there is no version left.
    bool add_next_gaps() {
        if (!pieces_.current())
            return false;
        scratch_.use([&] { add_gaps_of_version(); });
        return true;
    }

    void close() { pieces_.end(); }

private:
    enum Column { number_column, piece_start_column, piece_end_column, version_columns };

    void set_piece_aside() {
        if (number_ == 0 || (piece_ == version_.period && covered_.add(number_)))
            return;
        TupleTableSlot *row = pieces_.blank();
        int column = 0;
        for (int64 value : {number_, piece_.start, piece_.end, version_.period.start, version_.period.end})
            pg::set(row, column++, pg::nullable(value));
        pg::set(row, column, pg::present(version_.row));
        pieces_.add(row);
    }

    void add_gaps_of_version() {
        auto get = [&](Column column) { return DatumGetInt64(pg::get(pieces_.current(), column).value); };
        int64 number = get(number_column);
        JoinVersion version = JoinVersion::in(pieces_.current(), version_columns);
        version.row = copy_row(&row_, version.row);

        TimestampTz reached = covered_.contains(number) ? version.period.end : version.period.start;
        for (; pieces_.current() && get(number_column) == number; pieces_.advance()) {
            CHECK_FOR_INTERRUPTS();
            join_.add_gap({reached, get(piece_start_column)}, version.row);
            reached = std::max(reached, get(piece_end_column));
        }
        join_.add_gap({reached, version.period.end}, version.row);
    }

    const Join &join_;
    Numbers covered_;
    exec::Sorter pieces_;
    pg::Scratch scratch_;

    // The part of the current version that its matches cover so far. Versions are numbered from 1.
    int64 number_ = 0;
    Span piece_{};
    JoinVersion version_{};
    StringInfoData row_;
};

// Citus's workers can neither number a table's rows nor join on any condition, so it is gathered first.
const char *gathered_sql(const Table &side) {
    return side.history.distribution
               ? psprintf("(WITH gathered AS MATERIALIZED (SELECT * FROM %s WHERE %s) TABLE gathered)",
                          side.history.sql, table::cluster().portable_result_sql())
               : side.history.sql;
}

const char *matches_sql(const Join &join) {
    return pg::fill(R"(
        SELECT a."scd2 start", a."scd2 end", a."scd2 row", b."scd2 start", b."scd2 end", b."scd2 row",
               a."scd2 number"
        FROM ({a}) AS a LEFT JOIN ({b} {fence}) AS b
        ON {condition} AND a."scd2 start" OPERATOR(pg_catalog.<) b."scd2 end"
                       AND b."scd2 start" OPERATOR(pg_catalog.<) a."scd2 end")",
                    {{"a", side_sql(join.a, R"(t.*, pg_catalog.row_number() OVER () AS "scd2 number")",
                                    gathered_sql(join.a))},
                     {"b", side_sql(join.b, "t.*", gathered_sql(join.b))},
                     // Zoneless times are to be converted once, not for every comparison.
                     {"fence", join.b.scale().type == TIMESTAMPTZOID ? "" : "OFFSET 0"},
                     {"condition", join.condition.sql}});
}

// The side that is in shards, or b if neither is.
const Table &sharded_side(const Join &join) {
    return join.a.history.distribution ? join.a : join.b;
}

class QueryJoin : public Producer {
public:
    explicit QueryJoin(const Join &join)
        : join_(join), coverage_(join_), matches_(sharded_side(join).read(matches_sql(join), NIL)) {}

    bool advance() override {
        if (!matching_)
            return coverage_.add_next_gaps();
        table::cluster().portably(sharded_side(join_).history, [&] {
            matching_ = matches_.advance([&](TupleTableSlot *row) { add(row); });
        });
        if (!matching_)
            coverage_.end_matches();
        return true;
    }

    void close() override {
        matches_.close();
        coverage_.close();
    }

private:
    void add(TupleTableSlot *row) {
        slot_getallattrs(row);
        JoinVersion a = JoinVersion::in(row);
        if (row->tts_isnull[JoinVersion::width])
            return join_.add_gap(a.period, a.row);
        JoinVersion b = JoinVersion::in(row, JoinVersion::width);
        Span match = a.period.within(b.period);
        join_.add_match(match, a.row, b.row);
        coverage_.add(DatumGetInt64(pg::get(row, 2 * JoinVersion::width).value), a, match);
    }

    Join join_;
    Coverage coverage_;
    pg::Cursor matches_;
    bool matching_ = true;
};

} // namespace

Producer *join_by_query(const Join &join) {
    return pg::make<QueryJoin>(join);
}

} // namespace scd2::lookup
