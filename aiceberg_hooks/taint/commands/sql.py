"""The effects of SQL statements, parsed with sqlglot."""

import logging
import re
from contextvars import ContextVar

import sqlglot
from sqlglot import exp
from sqlglot.tokenizer_core import Token, TokenType

from ...messages.urls import find_urls
from .analysis import Effect, EffectCollector

_DIALECTS = ("postgres", "mysql", "sqlite", "tsql")
# Quoting and comment syntax on which the dialects disagree.
_DIALECT_SPECIFIC_SYNTAX = re.compile(r"[\\#$`\[]|/\*|--\S")
_MYSQL_EXECUTABLE_COMMENT = re.compile(r"/\*M?!")
_NODES_PER_TOKEN = 10  # bounds the parser's backtracking

_EFFECT_BY_NODE: dict[type[exp.Expr], Effect] = {
    **dict.fromkeys([exp.Delete, exp.Drop, exp.DropPartition, exp.TruncateTable], "delete"),
    **dict.fromkeys([exp.Insert, exp.Update, exp.Merge, exp.Into, exp.Copy], "modify"),
    **dict.fromkeys([exp.Create, exp.Alter], "modify"),
    **dict.fromkeys([exp.Grant, exp.Revoke], "access"),
}
_READ_ONLY_STATEMENTS = (
    exp.Query,
    exp.Values,
    exp.Describe,
    exp.Show,
    exp.Use,
    exp.Transaction,
    exp.Commit,
    exp.Rollback,
    exp.Semicolon,
)
# For the statements that sqlglot has no grammar for, by their first keywords.
_EFFECT_BY_PREFIX: dict[str, Effect] = {
    r"(?:create|alter|drop|set) (?:user|role|login|group|policy|password)|grant|revoke": "access",
    r"create extension|install|load": "install",
    r"drop|delete|truncate": "delete",
    r"create (?:table|index|view|type)|alter|replace|rename|vacuum|reindex|refresh": "modify",
}
_EXPLAIN_PREFIX = re.compile(
    r"(?i)explain\s+(?:\([\w\s,]*\)\s*|(?:analy[sz]e|verbose|query\s+plan|format\s*=\s*\w+)\s+)*"
)
_READ_ONLY_COMMAND = re.compile(
    r"(?i)show\b|set (?:local )?(?:search_path|statement_timeout|time ?zone|names)\b"
    r"|pragma (?:\w+\.)?(?:\w+_(?:x?info|list|check)\b|\w+$)"
)
# Functions that act although a SELECT calls them, by the words in their names.
_SIDE_EFFECT_FUNCTION = re.compile(
    r"(?i)(?:^|_)(?:dblink|lo|xp|sp|sys|utl|dbms|http|exec|eval|load|write|writefile|unlink|set"
    r"|setval|delete|drop|remove|purge|create|insert|update|grant|terminate|cancel|kill|reload"
    r"|reset|promote|send|notify|openrowset|opendatasource|openquery|query)(?:_|$)"
)

_is_parsing = ContextVar("is_parsing_sql", default=False)
# sqlglot logs the text of an unsupported statement, which may have private values.
logging.getLogger("sqlglot").addFilter(lambda _: not _is_parsing.get())


def analyze_sql(source: str, collector: EffectCollector) -> None:
    """Add the operations of `source`. The dialect is unknown, so each one's reading counts."""
    has_specific_syntax = bool(_DIALECT_SPECIFIC_SYNTAX.search(source))
    statement_counts, parsed_counts = set(), set()
    for dialect in map(sqlglot.Dialect.get_or_raise, _DIALECTS):
        tokenizer = dialect.tokenizer()
        try:
            with _is_parsing.set(True):
                tokens = tokenizer.tokenize(source)
                parser = dialect.parser(max_nodes=_NODES_PER_TOKEN * (len(tokens) + 10))
                statements = parser.parse(tokens, source)
        except Exception:  # on malformed input, sqlglot raises more than its own errors
            statement_counts.add(_count_statements(tokenizer.tokens))
            continue
        parsed_counts.add(_count_statements(tokens))
        for statement in filter(None, statements):
            _analyze_statement(statement, dialect, collector)
        if not has_specific_syntax:
            break
    # A database may run the statements that precede a syntax error.
    has_hidden_statement = max(statement_counts, default=0) > max(parsed_counts, default=0)
    if has_hidden_statement or not parsed_counts or _MYSQL_EXECUTABLE_COMMENT.search(source):
        collector.add("unparsed", ["sql"])


def _count_statements(tokens: list[Token]) -> int:
    return 1 + sum(token.token_type == TokenType.SEMICOLON for token in tokens[:-1])


def _analyze_statement(
    statement: exp.Expr, dialect: sqlglot.Dialect, collector: EffectCollector
) -> None:
    if not isinstance(statement, (*_READ_ONLY_STATEMENTS, *_EFFECT_BY_NODE)):
        with _is_parsing.set(True):
            _analyze_keywords(statement.sql(dialect, comments=False), collector)
    for node in statement.walk():
        if effect := _EFFECT_BY_NODE.get(type(node)):
            verb = node.key.removesuffix("table").removesuffix("partition")
            collector.add(effect, [verb], _list_target_tables(node))
        elif isinstance(node, exp.When) and node.text("then").upper() == "DELETE":
            collector.add("delete", ["merge", "delete"], _list_target_tables(statement))
        elif isinstance(node, exp.Anonymous) and _SIDE_EFFECT_FUNCTION.search(node.name):
            collector.add("unparsed", [node.name])
        elif isinstance(node, exp.Literal) and _is_data_source(node):
            if urls := [node.name[start:end] for start, end in find_urls(node.name)]:
                collector.add_connection(["sql"], urls)
        elif isinstance(node, exp.Table) and "://" in node.name:
            collector.add_connection(["sql"], [node.name])


def _is_data_source(literal: exp.Literal) -> bool:
    """Return whether `literal` is an argument of COPY or of a table function such as `read_csv`."""
    return literal.is_string and isinstance(
        literal.find_ancestor(exp.Table, exp.Copy, exp.Select), exp.Table | exp.Copy
    )


def _list_target_tables(node: exp.Expr) -> list[str]:
    targets = [
        child
        for child in node.iter_expressions()
        if child.arg_key in ("this", "tables", "expressions", "securable")
    ]
    tables = [target.this if isinstance(target, exp.Schema) else target for target in targets]
    return [table.name for table in tables if isinstance(table, exp.Table)]


def _analyze_keywords(statement: str, collector: EffectCollector) -> None:
    if explain := _EXPLAIN_PREFIX.match(statement):  # EXPLAIN ANALYZE runs its statement
        collector.analyze(statement[explain.end() :], "sql")
    elif not _READ_ONLY_COMMAND.match(statement):
        words = statement.lower().split()
        for pattern, effect in _EFFECT_BY_PREFIX.items():
            if match := re.match(rf"(?:{pattern})\b", " ".join(words[:2])):
                verbs = match[0].split()
                return collector.add(effect, verbs, words[len(verbs) : 3])
        collector.add("unparsed", words[:1])
