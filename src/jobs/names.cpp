#include "jobs/names.h"

#include "snapshot/options.h"

extern "C" {
#include "catalog/namespace.h"
#include "catalog/pg_inherits.h"
#include "utils/syscache.h"
#include "utils/varlena.h"
}

namespace scd2::jobs {

const char *job_in(const pg::NamedArguments &arguments) {
    const char *job = arguments.text("job");
    // pg_cron's name for it must fit in an identifier.
    constexpr size_t longest = 50;
    if (job && (!*job || strlen(job) > longest))
        snapshot::refuse_option(psprintf("a job's name must have from 1 to %zu bytes", longest),
                                "Give a short name, such as job => 'shop'.");
    return job ? job : "default";
}

void refuse_unknown_job(const char *job) {
    const pg::Strings others = runlog::read_job_names();
    ereport(ERROR, errcode(ERRCODE_UNDEFINED_OBJECT),
            errmsg("role %s has no job \"%s\"", quote_identifier(GetUserNameFromId(GetUserId(), false)), job),
            others.empty() ? errhint("Make one with scd2_track(), or switch to the role that did.")
                           : errhint("Its jobs are: %s.", pg::join(others)));
}

const char *schema_of_pattern(const char *text) {
    std::string_view rest = pg::trim(text);
    for (char last : {'*', '.'}) {
        if (!rest.ends_with(last))
            return nullptr;
        rest = pg::trim(rest.substr(0, rest.size() - 1));
    }
    const RangeVar *name = pg::parse_relation_name(pg::trim(rest), "pattern");
    return name && !name->schemaname ? name->relname : nullptr;
}

const char *pattern_of(const char *schema) {
    return psprintf("%s.*", quote_identifier(schema));
}

bool is_pattern(const Definition &definition) {
    return std::string_view(definition.target).ends_with(".*");
}

RangeVar *parts_of(const char *name) {
    List *names = textToQualifiedNameList(cstring_to_text(name));
    if (list_length(names) != 2)
        ereport(ERROR, errcode(ERRCODE_INVALID_NAME), errmsg("invalid name in a job: %s", name));
    return makeRangeVarFromNameList(names);
}

Oid relation_named(const char *name) {
    const RangeVar *parts = parts_of(name);
    const Oid schema = get_namespace_oid(parts->schemaname, true);
    return OidIsValid(schema) ? get_relname_relid(parts->relname, schema) : InvalidOid;
}

const char *name_of(Oid relid) {
    const char *name = get_rel_name(relid);
    const char *schema = name ? get_namespace_name(get_rel_namespace(relid)) : nullptr;
    return schema ? quote_qualified_identifier(schema, name) : nullptr;
}

pg::Vec<Oid> family_of(Oid relid) {
    pg::Vec<Oid> family;
    if (OidIsValid(relid))
        family.push(relid);
    for (int i = 0; i < family.size(); i++) {
        // has_subclass() would fail for a table that has just been dropped.
        HeapTuple row = SearchSysCache1(RELOID, ObjectIdGetDatum(family[i]));
        const bool has_children = row && reinterpret_cast<Form_pg_class>(GETSTRUCT(row))->relhassubclass;
        if (row)
            ReleaseSysCache(row);
        ListCell *cell;
        foreach (cell, has_children ? find_inheritance_children(family[i], NoLock) : NIL)
            family.push(lfirst_oid(cell));
    }
    return family;
}

const char *read_target(const char *text) {
    if (const char *schema = schema_of_pattern(text))
        return pattern_of(schema);
    RangeVar *name = pg::parse_relation_name(text, "target");
    if (!name)
        snapshot::refuse_option(
            psprintf("invalid target: %s", text),
            "Give a table's name, such as history.orders, or a pattern, such as history.*.");
    if (name->schemaname)
        return quote_qualified_identifier(name->schemaname, name->relname);
    if (const char *existing = name_of(RangeVarGetRelid(name, NoLock, true)))
        return existing;
    return quote_qualified_identifier(get_namespace_name(RangeVarGetCreationNamespace(name)), name->relname);
}

} // namespace scd2::jobs
