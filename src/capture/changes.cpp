#include "capture/changes.h"

#include "capture/decoding.h"
#include "runlog/origin.h"

extern "C" {
#include "libpq/pqformat.h"
#include "utils/syscache.h"
}

namespace scd2::capture {
namespace {

using snapshot::Plan;

bool is_dropped(const Plan &plan, int column) {
    return column >= plan.source.columns.size();
}

bool is_generated(const Plan &plan, int column) {
    return !is_dropped(plan, column) &&
           get_attgenerated(plan.source.relid, get_attnum(plan.source.relid, plan.columns[column].name));
}

// Of the column that the previous run stored under this name, if the source has dropped it.
const Format::Field *dropped_field(const Plan &plan, const Format &format, const char *name) {
    const runlog::Memory &memory = plan.target.memory;
    for (int i = 0; i < memory.source_origins.size(); i++)
        for (const Format::Field &field : format.fields)
            if (memory.source_origins[i] == runlog::column_origin(plan.source.relid, field.column) &&
                pg::same(memory.source_columns[i], name) &&
                !SearchSysCacheExistsAttName(plan.source.relid,
                                             get_attname(plan.source.relid, field.column, false)))
                return &field;
    return nullptr;
}

const Format::Field *field_of(const Plan &plan, const Format &format, int column) {
    const char *name = plan.columns[column].name;
    if (is_dropped(plan, column))
        return dropped_field(plan, format, name);
    const Format::Field *found =
        std::ranges::find(format.fields, get_attnum(plan.source.relid, name), &Format::Field::column);
    return found == format.fields.end() ? nullptr : found;
}

// Whether each value of the old type has a text that the new type reads as the same value.
bool reads_text_of(Oid type, Oid old) {
    const std::array widening{INT2OID, INT4OID, INT8OID, NUMERICOID};
    auto rank = [&](Oid each) { return std::ranges::find(widening, each); };
    auto is_string = [](Oid each) { return each == TEXTOID || each == VARCHAROID; };
    const Oid base = getBaseType(type);
    return type == old || base == old || (rank(old) < rank(base) && rank(base) != widening.end()) ||
           (is_string(base) && (is_string(old) || rank(old) != widening.end()));
}

const char *why_unreadable(const Plan &plan, const Format &format) {
    if (format.filtered)
        return "The publication left out some rows.";
    for (int column = 0; column < plan.columns.size(); column++) {
        const char *name = plan.columns[column].name;
        const Format::Field *field = field_of(plan, format, column);
        if (plan.key().plain_columns().contains(column) &&
            (!field || (format.holds_rows && !field->identifies)))
            return psprintf("The replica identity did not include column \"%s\".", name);
        if (is_generated(plan, column))
            continue;
        // A column that is new to the history was NULL until it came.
        if (!field && pg::contains(plan.target.memory.source_columns, name))
            return psprintf("The log lacks column \"%s\".", name);
        if (field && !reads_text_of(plan.source.columns[column].type, field->type))
            return psprintf("Column \"%s\" had another type.", name);
    }
    return nullptr;
}

} // namespace

const char *why_unreadable(const Plan &plan, const Backlog &backlog) {
    for (const Format *format : backlog.formats)
        if (const char *why = format->used ? why_unreadable(plan, *format) : nullptr)
            return why;
    return nullptr;
}

Plan with_dropped_columns(const Plan &plan, const Backlog &backlog) {
    Plan wider = plan;
    wider.columns = {};
    wider.columns.append(plan.columns);
    for (const pg::Column &stored : plan.history().columns())
        if (pg::find_column(plan.columns, stored.name) < 0 &&
            std::ranges::any_of(backlog.formats, [&](const Format *format) {
                return format->used && dropped_field(plan, *format, stored.name);
            }))
            wider.columns.push(stored);
    return wider;
}

Changes::Changes(const Plan &plan, snapshot::SourceRows &source, Backlog &backlog, pg::Progress &progress)
    : plan_(plan), source_(source), backlog_(backlog), progress_(progress), width_(plan.columns.size()),
      key_columns_(plan.key().plain_columns()), fields_(pg::allocate<int>(width_)),
      given_(pg::Values::allocate(plan.source.outputs.size())), row_(pg::Values::allocate(width_)),
      old_row_(pg::Values::allocate(width_)), key_(pg::Values::allocate(key_columns_.size())),
      old_key_(pg::Values::allocate(key_columns_.size())), omitted_(pg::allocate<bool>(width_)) {
    std::fill_n(given_.nulls, plan.source.outputs.size(), true);
    for (int column : key_columns_)
        key_equalities_.push(pg::Equality(plan.columns[column]));
    for (int column = 0; column < width_; column++) {
        const Oid stored = plan.columns[column].type;
        const Oid given = is_dropped(plan, column) ? stored : plan.source.columns[column].type;
        Input &input = inputs_.push({});
        input.as_stored = is_dropped(plan, column) || (pg::is_enum_or_array_of_one(given) &&
                                                       (stored == TEXTOID || stored == TEXTARRAYOID));
        Oid function;
        // A domain's constraints are not checked again: they may be newer than the value.
        getTypeInputInfo(input.as_stored ? stored : getBaseType(given), &function, &input.parameter);
        fmgr_info(function, &input.function);
    }
}

void Changes::prepare_for(const Format &format) {
    if (std::exchange(format_, &format) == &format)
        return;
    for (int column = 0; column < width_; column++) {
        const Format::Field *field = is_generated(plan_, column) ? nullptr : field_of(plan_, format, column);
        fields_[column] = field ? static_cast<int>(field - format.fields.begin()) : -1;
    }
}

void Changes::read(const LogicalRepTupleData &tuple, const LogicalRepTupleData *old, bool key_only,
                   pg::Values row) {
    omits_ = false;
    for (int column = 0; column < width_; column++) {
        const int field = key_only && !key_columns_.contains(column) ? -1 : fields_[column];
        const LogicalRepTupleData *from = &tuple;
        auto says = [&](char status) { return field >= 0 && from->colstatus[field] == status; };
        // The old row has in full whatever the replica identity includes.
        if (old && says(LOGICALREP_COLUMN_UNCHANGED) && old->colstatus[field] == LOGICALREP_COLUMN_TEXT)
            from = old;
        omits_ |= omitted_[column] = says(LOGICALREP_COLUMN_UNCHANGED);
        Input &input = inputs_[column];
        row.set(column, says(LOGICALREP_COLUMN_TEXT)
                            ? pg::present(InputFunctionCall(&input.function, from->colvalues[field].data,
                                                            input.parameter, -1))
                            : pg::null_value);
        if (!input.as_stored)
            given_.set(column, row[column]);
    }
    if (!source_.converts())
        return;
    exec::Row given = exec::Row::of(given_);
    exec::Row &stored = source_.converted(given);
    for (int column = 0; column < width_; column++)
        if (!inputs_[column].as_stored)
            row.set(column, stored[column]);
}

void Changes::take_key(pg::Values row, pg::Values key) const {
    for (int part = 0; part < key_columns_.size(); part++) {
        if (row.nulls[key_columns_[part]])
            ereport(ERROR, errcode(ERRCODE_NULL_VALUE_NOT_ALLOWED),
                    errmsg("a logged row has no value in key column \"%s\"",
                           plan_.columns[key_columns_[part]].name));
        key.set(part, row[key_columns_[part]]);
    }
}

void Changes::parse(StringInfoData &message, TimestampTz time, pg::Callback<void(const Change &)> handler) {
    const int64 step = step_of({count_++, time});
    const int action = pq_getmsgbyte(&message);
    LogicalRepTupleData old{};
    LogicalRepTupleData tuple{};
    bool has_old = action == LOGICAL_REP_MSG_DELETE;
    if (action == LOGICAL_REP_MSG_INSERT)
        logicalrep_read_insert(&message, &tuple);
    else if (action == LOGICAL_REP_MSG_UPDATE)
        logicalrep_read_update(&message, &has_old, &old, &tuple);
    else
        logicalrep_read_delete(&message, &old);

    if (has_old) {
        read(old, nullptr, true, old_row_);
        take_key(old_row_, old_key_);
    }
    const Change removal{Change::removal, step + 1, time, old_key_, old_row_};
    if (action == LOGICAL_REP_MSG_DELETE)
        return handler(removal);

    read(tuple, has_old ? &old : nullptr, false, row_);
    take_key(row_, key_);
    bool moves = false;
    for (int part = 0; has_old && part < key_columns_.size(); part++)
        moves |= !key_equalities_[part](key_[part], old_key_[part]);
    // The arrival goes first, while what is known of the old key still holds.
    handler({action == LOGICAL_REP_MSG_INSERT || moves ? Change::arrival : Change::update, step + 2, time,
             key_, row_, moves ? old_key_ : pg::Values(), omits_ ? omitted_ : nullptr});
    if (moves)
        handler(removal);
}

void Changes::each(pg::Callback<void(const Change &)> handler) {
    count_ = 0;
    with_log_settings([&] {
        backlog_.each_change([&](const Format &format, TimestampTz time, StringInfoData &message) {
            progress_.count_row();
            prepare_for(format);
            parse(message, time, handler);
        });
    });
}

} // namespace scd2::capture
