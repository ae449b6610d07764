#include "snapshot/options.h"

#include "pg/parse.h"

namespace scd2::snapshot {
namespace {

// The first word is the default.
template <class Enum>
Enum read_word(const pg::NamedArguments &arguments, const char *option,
               std::initializer_list<const char *> words) {
    const char *text = arguments.text(option);
    return static_cast<Enum>(text ? pg::parse_word(text, words, option) : 0);
}

std::optional<double> read_ratio(const pg::NamedArguments &arguments, const char *option) {
    const std::optional<Datum> value = arguments.value(option, FLOAT8OID);
    if (!value)
        return std::nullopt;
    double ratio = DatumGetFloat8(*value);
    if (!(ratio >= 0 && ratio <= 1))
        refuse_option(psprintf("%s must be between 0 and 1", option), "Write 20% as 0.2.");
    return ratio;
}

Interval *read_max_future(std::optional<Datum> value) {
    if (value &&
        DatumGetBool(DirectFunctionCall2(interval_lt, *value, IntervalPGetDatum(pg::make<Interval>()))))
        refuse_option("max_future cannot be negative", "Give an interval such as '1 day'.");
    return value ? DatumGetIntervalP(*value) : pg::make<Interval>(Interval{USECS_PER_DAY});
}

RangeVar *read_target(const char *text) {
    RangeVar *name = text ? pg::parse_relation_name(text, "target") : nullptr;
    if (!name)
        refuse_option(
            psprintf("invalid target: %s", text ? text : "NULL"),
            "Give a table's name, such as snapshots.customers, in double quotes where SQL needs them.");
    return name;
}

void check_combination(const Options &options, const pg::NamedArguments &arguments) {
    const bool is_log = options.on_duplicate == OnDuplicate::sequence;
    const bool dated = options.updated_at || options.strategy == Strategy::timestamp;
    if (is_log && !dated)
        refuse_option("on_duplicate => 'sequence' needs updated_at to order a key's rows",
                      "Give updated_at, or use the timestamp strategy.");
    if (options.on_new_column == OnNewColumn::fill && (options.delete_scope || is_log))
        refuse_option("on_new_column => 'fill' needs a complete extract",
                      "With delete_scope or on_duplicate => 'sequence', use on_new_column => 'version'.");
    if (options.extracted_at &&
        (is_log || options.dry_run || (options.as_of && !arguments.flag("one_extract"))))
        refuse_option(psprintf("extracted_at cannot be combined with %s", is_log
                                                                              ? "on_duplicate => 'sequence'"
                                                                          : options.dry_run ? "dry_run"
                                                                                            : "as_of"),
                      options.dry_run ? "To preview the load, make it in a transaction and roll back."
                                      : "Leave one of them out.");
    if (options.backfill && !is_log) {
        if (!options.as_of && !options.extracted_at)
            refuse_option("backfill needs the time of the extract", "Give as_of or extracted_at.");
        if (options.hard_deletes == HardDeletes::ignore || options.delete_scope)
            refuse_option("backfill needs whole extracts, in which a missing key is a deleted one",
                          "Give hard_deletes => 'invalidate' or 'new_record', and no delete_scope.");
    }
    if (options.delete_scope && (options.hard_deletes == HardDeletes::ignore || is_log))
        warn_unused("delete_scope",
                    "It limits the deletion of missing keys, which needs hard_deletes and no sequence.");
    if (options.order_by && options.on_duplicate == OnDuplicate::error)
        warn_unused("order_by", "It breaks ties under on_duplicate => 'latest' or 'sequence'.");
    if (is_log && options.hard_deletes != HardDeletes::ignore && !options.deleted_when)
        warn_unused("hard_deletes", "A key that is absent from a log is not deleted. Give deleted_when.");
    if (arguments.text("max_delete_ratio") &&
        (is_log || (options.hard_deletes == HardDeletes::ignore && !options.deleted_when)))
        warn_unused("max_delete_ratio", "It needs hard_deletes or deleted_when, and no sequence.");
    if (arguments.text("max_future") && !dated && !options.as_of)
        warn_unused("max_future", "It limits updated_at and as_of.");
    if (options.untracked_cols && options.strategy == Strategy::timestamp && !options.overwrite_untracked)
        warn_unused("untracked_cols", "Under the timestamp strategy it serves only overwrite_untracked.");
}

} // namespace

void warn_unused(const char *option, const char *hint) {
    ereport(WARNING, errcode(ERRCODE_WARNING), errmsg("%s has no effect in this call", option),
            errhint("%s", hint));
}

void refuse_option(const char *message, const char *hint) {
    ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg_internal("%s", message),
            errhint("%s", hint));
}

Options read_options(const pg::NamedArguments &arguments) {
    Options options{
        .source = arguments.text("source"),
        .target = read_target(arguments.text("target")),
        .layout = table::LayoutOptions::from(arguments),
        .strategy = read_word<Strategy>(arguments, "strategy", {"check", "timestamp"}),
        .cols = arguments.text("cols"),
        .untracked_cols = arguments.text("untracked_cols"),
        .overwrite_untracked = arguments.flag("overwrite_untracked"),
        .on_new_column = read_word<OnNewColumn>(arguments, "on_new_column", {"version", "fill", "error"}),
        .hard_deletes =
            read_word<HardDeletes>(arguments, "hard_deletes", {"ignore", "invalidate", "new_record"}),
        .delete_scope = arguments.text("delete_scope"),
        .deleted_when = arguments.text("deleted_when"),
        .on_duplicate = read_word<OnDuplicate>(arguments, "on_duplicate", {"error", "latest", "sequence"}),
        .updated_at = arguments.text("updated_at"),
        .order_by = arguments.text("order_by"),
        .first_valid_from = arguments.text("first_valid_from"),
        .max_future = read_max_future(arguments.value("max_future", INTERVALOID)),
        .as_of = arguments.text("as_of"),
        .backfill = arguments.flag("backfill"),
        .extracted_at = arguments.text("extracted_at"),
        .max_delete_ratio = read_ratio(arguments, "max_delete_ratio").value_or(0.5),
        .max_change_ratio = read_ratio(arguments, "max_change_ratio"),
        .dry_run = arguments.flag("dry_run"),
        .force = arguments.flag("force"),
        .keep_enums = arguments.flag("keep_enums"),
        .exclude_cols = arguments.text("exclude_cols"),
        .job = arguments.text("job"),
    };
    if (!options.source)
        refuse_option("invalid source: NULL", "Give a relation's name, or one query that only reads.");
    check_combination(options, arguments);
    return options;
}

} // namespace scd2::snapshot
