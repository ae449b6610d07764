// scd2_spells(): the periods in which a key kept its values in some columns.
#include "lookup/diff/change_finder.h"
#include "lookup/diff/ordered.h"
#include "lookup/stale.h"
#include "lookup/stream.h"
#include "pg/arguments.h"

namespace scd2::lookup {
namespace {

pg::Vec<int> read_cols(const char *list, const pg::Columns &columns) {
    const char *hint = "Name the columns whose values make a spell, such as 'status'.";
    pg::Vec<int> positions;
    for (const char *entry : list ? pg::parse_list(list, columns, "cols") : pg::Strings())
        if (positions.push(pg::parse_expression(entry, columns, "t", "cols").column()) < 0)
            ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                    errmsg("cols has an entry that is not a column: %s", entry), errhint("%s", hint));
    if (positions.empty())
        ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("cols is empty"),
                errhint("%s", hint));
    return positions;
}

class Spells : public Producer {
public:
    Spells(FunctionCallInfo call, ResultStream &output)
        : target_(Table::of_row_type(get_fn_expr_argtype(call->flinfo, 0))), output_(output), pool_(target_),
          columns_(read_cols(pg::Arguments(call).text(1), pool_.columns())) {
        initStringInfo(&first_row_);
        output.depend_on(target_.history.relid);
        with_snapshot(target_, [&] {
            versions_ = read_in_order(target_, Window(target_, nullptr, nullptr, Brief::selected));
        });
    }

    bool advance() override {
        auto take = [&](const DatedChange &event) { follow(event); };
        if (versions_->advance([&](HeapTupleData version) { changes_.add(version, take); }))
            return true;
        changes_.finish(take);
        end_spell(pg::null_value);
        return false;
    }

    void close() override { versions_->close(); }

private:
    void follow(const DatedChange &event) {
        const Change &change = event.change;
        if (change.before && change.after &&
            std::ranges::none_of(columns_, [&](int column) { return pool_.differs(change, column); }))
            return;
        const NullableDatum time = pg::nullable(target_.scale().to_instant(event.time));
        // If a spell is still going at an insert, it is the previous key's, and open.
        end_spell(change.before ? time : pg::null_value);
        start_ = change.after ? time : pg::null_value;
        if (change.after)
            copy_row(&first_row_, change.after->row);
    }

    void end_spell(NullableDatum end) {
        if (!start_.isnull)
            output_.add(start_, end, pg::present(PointerGetDatum(first_row_.data)));
    }

    const Table &target_;
    ResultStream &output_;
    VersionPool pool_;
    pg::Vec<int> columns_;
    ChangeFinder changes_{pool_};
    OrderedVersions *versions_ = nullptr;

    NullableDatum start_ = pg::null_value; // NULL between spells
    StringInfoData first_row_;
};

} // namespace

SQL_FUNCTION(scd2_spells_rows) {
    return stream_rows(fcinfo, [&](ResultStream &output) { return pg::make<Spells>(fcinfo, output); });
}

} // namespace scd2::lookup
