// scd2_correct(): SQL's FOR PORTION OF. Each edge of the portion becomes a boundary, unless it is one
// already.
//
//     stored     a from 1
//     set b               from 2 to 3
//     settled    a from 1    b from 2    a from 3
#include "admin/matches.h"
#include "pg/transaction.h"
#include "store/timeline.h"

extern "C" {
#include "access/relation.h"
#include "nodes/makefuncs.h"
#include "optimizer/optimizer.h"
#include "parser/parse_coerce.h"
#include "rewrite/rewriteHandler.h"
}

namespace scd2::admin {
namespace {

[[noreturn]] void refuse(const char *message, const char *hint) {
    ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg_internal("%s", message),
            errhint("%s", hint));
}

// The assignments in `set`.
class Assignments {
public:
    Assignments(const char *text, const store::Edits &edits, const char *alias)
        : history_(edits.history), columns_(edits.shape.columns),
          sql_(columns_.map([](const pg::Column &) -> const char * { return nullptr; })),
          row_(pg::make_virtual_slot(pg::descriptor_of(columns_))) {
        for (const char *entry : text ? pg::parse_list(text, {}, "set") : pg::Strings())
            add(entry, edits.key, alias);
        if (text && std::ranges::count(sql_, nullptr) == sql_.size())
            refuse("set is empty", "Give assignments such as rate = 3.8.");
    }

    // For each column, the new value in its type but without its limit, or null.
    const pg::Strings &sql() const { return sql_; }
    // Applies the limits as an UPDATE would, which refuses to cut text.
    void limit(pg::Values values) const {
        for (const auto &[column, evaluate] : limits_) {
            pg::set(row_, column, values[column]);
            values.set(column, evaluate(row_));
        }
    }

private:
    void add(const char *entry, const table::Key &key, const char *alias) {
        const char *sign = entry;
        for (bool quoted = false; *sign && (quoted || *sign != '='); sign++)
            quoted ^= *sign == '"';
        if (!*sign)
            refuse(psprintf("invalid set: %s", entry), "Give assignments such as rate = 3.8, note = NULL.");
        const pg::Columns &all = history_.all_columns;
        const int named = pg::parse_expression(pg::trim({entry, sign}), all, alias, "set").column();
        const int position = named < 0 ? -1 : pg::find_column(columns_, all[named].name);
        if (position < 0 || pg::find_column(key.inputs(), all[named].name) >= 0)
            refuse(psprintf("%s cannot be set", pg::trim({entry, sign})),
                   "Name a whole column that is neither in the key, nor a meta column, nor generated.");
        const pg::Column &column = columns_[position];
        if (sql_[position])
            refuse(psprintf("column \"%s\" is set twice", column.name), "Give it one value.");

        const pg::Expression value = pg::parse_sql(sign + 1, all, alias, "set", pg::Subqueries::allowed);
        const Oid type = value.type();
        // A constant in quotes has no type of its own yet.
        if (!(IsA(value.tree, Const) && (type == TEXTOID || type == UNKNOWNOID)) &&
            !can_coerce_type(1, &type, &column.type, COERCION_ASSIGNMENT))
            ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
                    errmsg("column \"%s\" is of type %s, but its new value is of type %s", column.name,
                           format_type_be(column.type), format_type_be(type)),
                    errhint("Cast the value."));
        sql_[position] = psprintf("CAST(%s AS %s)", value.sql, pg::type_sql(column.type));
        if (column.typmod < 0)
            return;
        auto *unlimited =
            reinterpret_cast<Node *>(makeVar(1, position + 1, column.type, -1, column.collation, 0));
        limits_.push({position, pg::Evaluator(reinterpret_cast<Expr *>(coerce_to_target_type(
                                    nullptr, unlimited, column.type, column.type, column.typmod,
                                    COERCION_ASSIGNMENT, COERCE_IMPLICIT_CAST, -1)))});
    }

    const table::History &history_;
    const pg::Columns columns_;
    pg::Strings sql_;
    TupleTableSlot *row_;
    pg::Vec<std::pair<int, pg::Evaluator>> limits_;
};

// A boundary ahead of the runs would push their changes behind it.
Period read_portion(const Call &call, const table::History &history, const runlog::Memory &memory) {
    const Timestamp now =
        history.scale.from_instant(std::max(GetCurrentTimestamp(), memory.observed_at.value_or(DT_NOBEGIN)));
    auto bound = [&](const char *name, Timestamp none) {
        const char *text = call.arguments.text(name);
        const Timestamp time = text ? history.scale.parse(text, name) : none;
        if (time >= history.open_end.value_or(rules::infinity) && none == rules::infinity)
            return none;
        if (time > now)
            refuse(psprintf("%s %s is in the future", name, text),
                   "Correct the past only. A NULL bound is no bound.");
        return time;
    };
    const Period portion =
        Period::between(bound("since", rules::minus_infinity), bound("until", rules::infinity));
    if (!portion.is_sound())
        refuse("since must be before until", "The portion includes since, and ends just before until.");
    return portion;
}

// The pieces of a version copy all of it, except what the table makes anew for each row, such as a surrogate
// key.
pg::Columns copied_columns(const table::History &history, const table::Key &key,
                           const runlog::Memory &memory) {
    Relation relation = relation_open(history.relid, NoLock);
    pg::Columns columns;
    for (const pg::Column &column : history.columns()) {
        const AttrNumber number = get_attnum(history.relid, column.name);
        const auto *attribute = TupleDescAttr(RelationGetDescr(relation), number - 1);
        const bool made_anew =
            attribute->attidentity || contain_volatile_functions(build_column_default(relation, number));
        if (!attribute->attgenerated && (!made_anew || pg::contains(memory.source_columns, column.name)))
            columns.push(column);
    }
    relation_close(relation, NoLock);
    return key.inputs(columns);
}

const char *overlaps_sql(const table::History &history, const Period &portion) {
    return pg::fill("{start} OPERATOR(pg_catalog.<) {until} AND ({open} OR {end} OPERATOR(pg_catalog.>) "
                    "{since}) AND NOT {tombstone}",
                    {{"start", history.meta_sql(table::Meta::valid_from)},
                     {"end", history.meta_sql(table::Meta::valid_to)},
                     {"open", history.is_open_sql()},
                     {"tombstone", history.is_tombstone_sql()},
                     {"since", history.scale.sql(portion.start)},
                     {"until", history.scale.sql(portion.end)}});
}

void correct(Call &call) {
    const char *condition = call.arguments.required("condition");
    const char *set = call.arguments.text("set");
    const bool remove = call.arguments.flag("remove");
    if (remove == !!set)
        refuse(remove ? "set and remove cannot be combined" : "nothing to correct was given",
               "Give either set or remove => true.");
    table::History history = call.open_target(ACL_INSERT | ACL_UPDATE | ACL_DELETE);
    check_may_read_all(history);
    check_adopted(history);
    LoggedCall logged("correct", history, call);
    const Period portion = read_portion(call, history, logged.memory);
    const table::Key key = history.key();
    store::Shape shape = store::Shape::whole(history, copied_columns(history, key, logged.memory));
    shape.supplied = shape.inserted;
    store::Edits edits = call.edits(history, key, shape, store::Edits::Shards::unlocked);
    Matches matches(edits, condition);
    const Assignments assignments(set, edits, matches.alias());
    for (int i = shape.inserted; i < shape.columns.size(); i++)
        if (assignments.sql()[i])
            refuse(psprintf("column \"%s\" is filled by the table, and cannot be set", shape.columns[i].name),
                   "Use UPDATE for the table's own columns.");

    const auto equalities = shape.columns.map([](const pg::Column &column) { return pg::Equality(column); });
    auto same = [&](const Version &a, const Version &b) {
        for (int i = 0; i < shape.inserted; i++)
            if (!equalities[i](a.values[i], b.values[i]))
                return false;
        return true;
    };
    const store::Timeline::Same merges = same;
    int64 matched = 0;
    auto correct_key = [&](const pg::Vec<Version> &corrected, const pg::Vec<Version> &stored) {
        store::Timeline timeline(stored, edits);
        timeline.check_sound(corrected[0].key);
        auto put = [&](Version version, Timestamp start) {
            version.period = {start};
            version.id = pg::null_value;
            timeline.put(version);
        };
        for (const Version &version : corrected) {
            const Version *old = version.period.is_sound() ? timeline.live_at(version.period.start) : nullptr;
            matched += old != nullptr;
            if (!old || (!remove && !edits.differ(version, *old)))
                continue;
            const Version rest = *old;
            const Timestamp start = std::max(version.period.start, portion.start);
            if (remove)
                timeline.put_gap(start);
            else
                put(version, start);
            if (portion.end < rest.period.end)
                put(rest, portion.end);
        }
        timeline.settle(&merges);
        timeline.write();
    };

    if (!call.dry_run) {
        logged.journal(key).watch(edits, true);
        logged.run.undo->can_be_undone = true;
        for (int i = 0; i < shape.inserted; i++)
            logged.run.undo->compared_columns.push(shape.columns[i].name);
    }
    pg::with_new_snapshot([&] {
        matches.add(history.sql, overlaps_sql(history, portion), assignments.sql(),
                    [&](pg::Values values) { assignments.limit(values); });
        history.check_unaltered();
        matches.each_key(correct_key);
        pg::Progress progress(history.sql);
        store::apply(edits, progress);
    });
    edits.end();
    logged.run.counts.inserted = edits.inserted;
    const int64 run_id = logged.finish(edits.changed, edits.removed);
    call.result->add({{Int64GetDatum(run_id), call.dry_run},
                      pg::nullable(matched),
                      pg::nullable(edits.inserted),
                      pg::nullable(edits.changed),
                      pg::nullable(edits.removed)});
}

} // namespace
} // namespace scd2::admin

SQL_FUNCTION(scd2_correct) {
    return scd2::admin::Call::run(fcinfo, scd2::admin::correct);
}
