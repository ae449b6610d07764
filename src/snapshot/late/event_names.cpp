#include "snapshot/late/event_names.h"

#include "table/adopt.h"
#include "table/cluster.h"

extern "C" {
#include "parser/parse_coerce.h"
}

namespace scd2::snapshot {
namespace {

std::optional<Time> last_boundary(const table::History &history) {
    pg::Result last{};
    table::cluster().with_fixed_settings(history, [&] {
        last = pg::run(pg::fill(
            "SELECT greatest(max({start}), max({end}) FILTER (WHERE NOT {open}))::{type} FROM {table}",
            {{"start", history.meta_sql(table::Meta::valid_from)},
             {"end", history.meta_sql(table::Meta::valid_to)},
             {"open", history.is_open_sql()},
             {"type", pg::type_sql(history.scale.type)},
             {"table", history.sql}}));
    });
    return last.number(0, 0);
}

} // namespace

EventNames::EventNames(const Plan &plan) : plan_(plan), hash_(plan.key().values()) {
    for (const Selected &entry : plan.source.order_by) {
        const Oid type = order_by_.push(plan.column_of(entry)).type;
        fmgr_info(pg::output_function(type), &outputs_.push({}));
        fixed_text_.include(type);
    }
}

// Widening a column changes neither its category nor its values' text.
int64 EventNames::kind() const {
    uint64 kind = 2 * plan_.rules.is_log() + hash_.goes_by_text();
    for (const pg::Columns &columns : {plan_.key().values(), order_by_})
        for (const pg::Column &column : columns)
            kind = kind * 131 + TypeCategory(column.type);
    return kind;
}

runlog::Entry EventNames::operator()(pg::Values key, Time time, pg::Values order_by) {
    resetStringInfo(body_);
    fixed_text_([&] {
        for (int i = 0; i < outputs_.size(); i++)
            runlog::pack_text(
                body_, order_by.nulls[i] ? nullptr : OutputFunctionCall(&outputs_[i], order_by.datums[i]));
    });
    return {hash_(key),
            time,
            plan_.rules.is_future(time) ? runlog::mistyped_event
            : plan_.rules.is_log()      ? runlog::log_event
                                        : runlog::deleting_row,
            {body_->data, static_cast<size_t>(body_->len)}};
}

void EventNames::read_order(std::string_view body, pg::Values order_by) {
    runlog::Unpacker in(body);
    fixed_text_([&] {
        for (int i = 0; i < order_by_.size(); i++) {
            Oid input;
            Oid parameter;
            getTypeInputInfo(order_by_[i].type, &input, &parameter);
            const char *text = in.text();
            order_by.set(i, {OidInputFunctionCall(input, const_cast<char *>(text), parameter, -1), !text});
        }
    });
}

pg::Columns columns_in_event_names(const Plan &plan) {
    const Source &source = plan.source;
    pg::Columns columns;
    for (const Selected &entry : source.order_by) {
        const pg::Vec<int> used = pg::parse_expression(entry.column.name, source.columns, source.alias,
                                                       "order_by", pg::Subqueries::allowed)
                                      .columns_used();
        for (int column = 0; column < source.columns.size(); column++)
            if (used.contains(column) || used.contains(-1)) // the whole row
                columns.push(source.columns[column]);
    }
    return columns;
}

void plan_events(Plan &plan, const Options &options) {
    const bool is_log = plan.rules.is_log();
    plan.events = plan.target.memory.events;
    plan.remembers_events = is_log || (plan.rules.on_duplicate == OnDuplicate::latest && plan.rules.dated &&
                                       plan.source.deleted_when);
    if (!plan.remembers_events)
        return;
    const int64 kind = EventNames(plan).kind();
    // A table that its owner has emptied is built again.
    plan.has_events = plan.events.kind == kind && !(is_log && options.backfill) &&
                      !(plan.events.had_rows && !table::has_rows(plan.history()));
    if (!plan.has_events)
        plan.events = {kind, is_log && !plan.target.created ? last_boundary(plan.history()) : std::nullopt};
}

} // namespace scd2::snapshot
