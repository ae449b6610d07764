#include "pg/parse.h"

#include "pg/compat.h"
#include "pg/errors.h"
#include "pg/time.h"

extern "C" {
#include "catalog/namespace.h"
#include "commands/dbcommands.h"
#include "common/keywords.h"
#include "nodes/makefuncs.h"
#include "nodes/nodeFuncs.h"
#include "optimizer/optimizer.h"
#include "parser/analyze.h"
#include "parser/parse_coerce.h"
#include "parser/parse_collate.h"
#include "parser/parse_expr.h"
#include "parser/parse_relation.h"
#include "parser/parser.h"
#include "parser/scanner.h"
#include "parser/scansup.h"
#include "utils/fmgroids.h"
}

namespace scd2::pg {
namespace {

// The server's lexer. scanner.h fixes the codes of the tokens that precede the keywords.
class Lexer {
public:
    static constexpr int end = 0;
    static constexpr int identifier = 258;

    explicit Lexer(const char *text)
        : scanner_(scanner_init(text, &state_, &ScanKeywords, ScanKeywordTokens)) {
        state_.escape_string_warning = false;
    }

    int next() { return token_ = core_yylex(&value_, &location_, scanner_); }
    int location() const { return location_; }
    // Frees its copy of the text.
    void finish() { scanner_finish(scanner_); }

    // The last token as a name, or null. Where only a name can stand, keywords are names too.
    char *name() const {
        if (token_ == identifier)
            return value_.str;
        std::span keywords(ScanKeywordTokens, ScanKeywords.num_keywords);
        return std::ranges::find(keywords, token_) != keywords.end() ? pstrdup(value_.keyword) : nullptr;
    }

private:
    core_yy_extra_type state_;
    core_yyscan_t scanner_;
    core_YYSTYPE value_{};
    int location_ = 0;
    int token_ = end;
};

constexpr const char *other_database_hint =
    "A session reaches only its own database. Connect to the one that is to hold the history, and read a "
    "source elsewhere through a foreign table (postgres_fdw).";

// The server gives this no code of its own, and its message may be translated.
bool names_other_database(const ErrorData &error) {
    return error.message_id && std::string_view(error.message_id).starts_with("cross-database references");
}

bool is_misuse(const ErrorData &error) {
    switch (error.sqlerrcode) {
    case ERRCODE_SYNTAX_ERROR:
    case ERRCODE_INVALID_ESCAPE_SEQUENCE:
    case ERRCODE_AMBIGUOUS_COLUMN:
    case ERRCODE_GROUPING_ERROR:
    case ERRCODE_WINDOWING_ERROR:
    case ERRCODE_FEATURE_NOT_SUPPORTED:
    case ERRCODE_UNDEFINED_PARAMETER:
        return true;
    default:
        return false;
    }
}

// Runs `body`, which parses `text`, and reports misuse of SQL as a bad argument.
void parsing(const char *text, const char *what, const char *hint, Callback<void()> body) {
    rewording(body, [&](ErrorData &error) {
        // The position counts in this text, not in the client's statement.
        if (error.cursorpos > 0) {
            error.internalpos = std::exchange(error.cursorpos, 0);
            error.internalquery = pstrdup(text);
        }
        if (names_other_database(error))
            error.hint = pstrdup(other_database_hint);
        else if (is_misuse(error))
            restate(error, ERRCODE_INVALID_PARAMETER_VALUE, psprintf("invalid %s: %s", what, text), hint);
    });
}

[[noreturn]] void refuse_syntax(const char *detail) {
    ereport(ERROR, errcode(ERRCODE_SYNTAX_ERROR), errmsg_internal("%s", detail));
}

bool changes_data(Node *node, void *) {
    if (!node)
        return false;
    if (!IsA(node, Query))
        return walk_expression(node, changes_data, nullptr);
    auto *query = castNode(Query, node);
    return query->commandType != CMD_SELECT || query->hasModifyingCTE || query->rowMarks != NIL ||
           walk_query(query, changes_data, nullptr);
}

// The length of the list's first entry.
size_t entry_length(const char *list, const Columns &columns) {
    for (size_t length = strnlen(list, 4 * NAMEDATALEN); length > 0; length--)
        if ((list[length] == ',' || list[length] == '\0') && find_column(columns, trim({list, length})) >= 0)
            return length;

    Lexer lexer(list);
    int token = lexer.next();
    for (int depth = 0; token != Lexer::end && (token != ',' || depth != 0); token = lexer.next())
        depth += (token == '(' || token == '[') - (token == ')' || token == ']');
    lexer.finish();
    return token == ',' ? lexer.location() : strlen(list);
}

// Parses "SELECT text", which must have nothing but its one output.
Node *parse_raw_expression(const char *text) {
    Lexer lexer(text);
    while (int token = lexer.next())
        if (token == ';')
            refuse_syntax("An expression cannot contain a semicolon.");

    auto *statement =
        castNode(SelectStmt, linitial_node(RawStmt, raw_parser(text, RAW_PARSE_PLPGSQL_EXPR))->stmt);
    SelectStmt *bare = makeNode(SelectStmt);
    bare->targetList = statement->targetList;
    bare->limitOption = statement->limitOption;
    if (list_length(statement->targetList) != 1 || !equal(statement, bare) ||
        linitial_node(ResTarget, statement->targetList)->name)
        refuse_syntax("It is not exactly one expression.");
    // This also rules out a leading ALL, which is not an expression's start anywhere else.
    raw_parser(psprintf("(%s\n)", text), RAW_PARSE_PLPGSQL_EXPR);
    return linitial_node(ResTarget, statement->targetList)->val;
}

ParseState *state_with_columns(const char *text, const Columns &columns, const char *alias) {
    auto *relation = make<EphemeralNamedRelationData>();
    relation->md = {pstrdup(alias), InvalidOid, descriptor_of(columns), ENR_NAMED_TUPLESTORE, 0};
    ParseState *state = make_parsestate(nullptr);
    state->p_sourcetext = text;
    state->p_queryEnv = create_queryEnv();
    register_ENR(state->p_queryEnv, relation);
    addNSItemToQuery(state,
                     addRangeTableEntryForENR(state, makeRangeVar(nullptr, relation->md.name, -1), true),
                     false, true, true);
    // In a subquery, the alias must go on meaning the table of that name.
    state->p_queryEnv = nullptr;
    return state;
}

// A lone name must be a column's, and never means the whole row.
void check_bare_name(Node *raw, const Columns &columns, const char *what) {
    if (!IsA(raw, ColumnRef))
        return;
    List *fields = castNode(ColumnRef, raw)->fields;
    if (!IsA(llast(fields), String))
        refuse_syntax("\"*\" is not an expression.");
    if (list_length(fields) == 1 && find_column(columns, strVal(linitial(fields))) < 0)
        refuse_unknown_column(columns, strVal(linitial(fields)), what);
}

struct Scope {
    const Columns &columns;
    const char *what;
};

// Catches a misspelt column before the parser does, which suggests only names that are very near.
Node *check_column_found(ParseState *state, ColumnRef *reference, Node *found) {
    auto *name = static_cast<Node *>(llast(reference->fields));
    const auto *scope = static_cast<Scope *>(state->p_ref_hook_state);
    if (!found && !state->parentParseState && IsA(name, String) &&
        find_column(scope->columns, strVal(name)) < 0)
        refuse_unknown_column(scope->columns, strVal(name), scope->what);
    return nullptr;
}

} // namespace

RangeVar *parse_relation_name(const char *text, const char *what) {
    RangeVar *relation = nullptr;
    parsing(text, what, "Check its quotes.", [&] {
        Lexer lexer(text);
        List *names = NIL;
        int token;
        do {
            lexer.next();
            if (!lexer.name())
                return;
            names = lappend(names, makeString(lexer.name()));
            token = lexer.next();
        } while (token == '.');
        while (token == ';')
            token = lexer.next();
        if (token == Lexer::end)
            relation = makeRangeVarFromNameList(names);
    });
    if (relation && relation->catalogname && !same(relation->catalogname, get_database_name(MyDatabaseId)))
        ereport(ERROR, errcode(ERRCODE_FEATURE_NOT_SUPPORTED),
                errmsg("%s %s is in another database", what, trim(text)), errhint("%s", other_database_hint));
    return relation;
}

Subquery parse_query(const char *text, const char *what) {
    const char *sql = nullptr;
    Query *tree = nullptr;
    parsing(text, what, "Give a relation's name, or one query that only reads.", [&] {
        List *statements = raw_parser(text, RAW_PARSE_DEFAULT);
        if (list_length(statements) != 1)
            refuse_syntax("It is not exactly one statement.");
        auto *statement = linitial_node(RawStmt, statements);
        const char *start = text + statement->stmt_location;
        // The line break ends a final comment.
        sql = psprintf("(%s\n)", statement->stmt_len > 0 ? pnstrdup(start, statement->stmt_len) : start);
        if (!IsA(statement->stmt, SelectStmt))
            refuse_syntax("It is not a query.");
        tree = parse_analyze_fixedparams(statement, text, nullptr, 0, nullptr);
        if (changes_data(reinterpret_cast<Node *>(tree), nullptr))
            refuse_syntax("It changes or locks data.");
    });
    return {sql, tree};
}

Strings parse_list(const char *text, const Columns &columns, const char *what) {
    if (find_column(columns, text) >= 0)
        return {text};
    Strings entries;
    const char *rest = trim(text);
    const char *hint = "Write a list as ARRAY['a', 'b'], '{a,b}' or 'a, b', with no empty entry.";
    parsing(rest, what, hint, [&] {
        if (rest[0] == '{' && find_column(columns, rest) < 0)
            rewording(
                [&] { entries = strings_of(OidInputFunctionCall(F_ARRAY_IN, pstrdup(rest), TEXTOID, -1)); },
                [](ErrorData &error) {
                    if (is_data_error(error))
                        error.sqlerrcode = ERRCODE_SYNTAX_ERROR;
                });
        else
            while (*rest && entries.size() <= MaxTupleAttributeNumber) {
                CHECK_FOR_INTERRUPTS();
                size_t length = entry_length(rest, columns);
                entries.push(trim({rest, length}));
                rest += length + (rest[length] == ',');
            }
        for (const char *entry : entries)
            if (!entry || (!*trim(entry) && find_column(columns, entry) < 0))
                refuse_syntax("An entry is empty.");
    });
    if (entries.size() > MaxTupleAttributeNumber)
        ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE),
                errmsg("%s has more entries than the limit of %d", what, MaxTupleAttributeNumber),
                errhint("Combine some of them in one expression."));
    return entries;
}

Oid Expression::type() const {
    return exprType(reinterpret_cast<Node *>(tree));
}

int Expression::column() const {
    return IsA(tree, Var) ? castNode(Var, tree)->varattno - 1 : -1;
}

Vec<int> Expression::columns_used() const {
    Bitmapset *attributes = nullptr;
    pull_varattnos(reinterpret_cast<Node *>(tree), 1, &attributes);
    Vec<int> positions;
    for (int member = -1; (member = bms_next_member(attributes, member)) >= 0;)
        positions.push(member + FirstLowInvalidHeapAttributeNumber - 1);
    return positions;
}

Expression column_expression(const Columns &columns, int position) {
    const Column &column = columns[position];
    Var *var = makeVar(1, position + 1, column.type, column.typmod, column.collation, 0);
    return {quote_identifier(column.name), &var->xpr};
}

Expression parse_expression(const char *text, const Columns &columns, const char *alias, const char *what,
                            Subqueries subqueries) {
    for (const char *name : {text, trim(text)})
        if (int position = find_column(columns, name); position >= 0)
            return column_expression(columns, position);

    // 'order id' for "Order ID" is a misspelt column rather than bad SQL.
    for (const Column &column : columns)
        if (strchr(column.name, ' ') && pg_strcasecmp(column.name, trim(text)) == 0)
            refuse_unknown_column(columns, text, what);
    return parse_sql(text, columns, alias, what, subqueries);
}

Expression parse_sql(const char *text, const Columns &columns, const char *alias, const char *what,
                     Subqueries subqueries) {
    CHECK_FOR_INTERRUPTS();
    Expression expression{psprintf("(%s\n)", text), nullptr};
    parsing(text, what, "Give a column's name, or one SQL expression over the columns of one row.", [&] {
        Node *raw = parse_raw_expression(text);
        check_bare_name(raw, columns, what);
        ParseState *state = state_with_columns(text, columns, alias);
        Scope scope{columns, what};
        state->p_ref_hook_state = &scope;
        state->p_post_columnref_hook = check_column_found;
        Node *tree = transformExpr(state, raw, EXPR_KIND_WHERE);
        if (exprType(tree) == UNKNOWNOID)
            tree = coerce_to_specific_type(state, tree, TEXTOID, what);
        assign_expr_collations(state, tree);
        if (state->p_hasSubLinks && subqueries == Subqueries::refused)
            refuse_syntax("A subquery cannot be used here.");
        if (changes_data(tree, nullptr))
            refuse_syntax("It changes or locks data.");
        expression.tree = reinterpret_cast<Expr *>(tree);
        // The server cannot list the columns of a subquery that is not planned.
        if ((!state->p_hasSubLinks && expression.columns_used().contains(-1)) ||
            get_typtype(expression.type()) == TYPTYPE_PSEUDO)
            refuse_syntax("A whole row, or a list in parentheses, cannot be used here.");
    });
    return expression;
}

Expression parse_predicate(const char *text, const Columns &columns, const char *alias, const char *what) {
    Expression predicate = parse_expression(text, columns, alias, what, Subqueries::allowed);
    if (getBaseType(predicate.type()) != BOOLOID)
        ereport(ERROR, errcode(ERRCODE_DATATYPE_MISMATCH),
                errmsg("%s must be of type boolean, not %s", what, format_type_be(predicate.type())),
                errhint("Write a condition, such as op = 'd' or deleted_at IS NOT NULL."));
    return predicate;
}

Expression parse_join_condition(const char *text, const char *from, const char *what, const char *hint) {
    Expression condition{psprintf("(%s\n)", text), nullptr};
    parsing(text, what, hint, [&] {
        RawStmt *statement =
            linitial_node(RawStmt, raw_parser(psprintf("SELECT FROM %s", from), RAW_PARSE_DEFAULT));
        castNode(SelectStmt, statement->stmt)->whereClause = parse_raw_expression(text);
        Query *query = parse_analyze_fixedparams(statement, text, nullptr, 0, nullptr);
        condition.tree = reinterpret_cast<Expr *>(query->jointree->quals);
    });
    return condition;
}

const char *quote_if_time(const char *text, const Columns &columns) {
    return looks_like_iso_time(trim(text)) && find_column(columns, text) < 0 ? quote_literal_cstr(text)
                                                                             : text;
}

int parse_word(const char *text, std::initializer_list<const char *> words, const char *what) {
    const char *wanted = trim(text);
    const auto *found =
        std::ranges::find_if(words, [&](const char *word) { return pg_strcasecmp(word, wanted) == 0; });
    if (found == words.end())
        ereport(ERROR, errcode(ERRCODE_INVALID_PARAMETER_VALUE), errmsg("invalid %s: \"%s\"", what, text),
                errhint("Use one of: %s.", join(words)));
    return found - words.begin();
}

} // namespace scd2::pg
