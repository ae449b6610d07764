"""Runs the SQL examples of a Markdown page. CONTRIBUTING.md describes the convention."""

import base64
import doctest
import re
import subprocess
import tempfile
from dataclasses import dataclass

import pytest

PARTS = re.compile(
    r"^ *<!-- hidden\n(?P<hidden>.*?)-->"
    r"|^ *<!-- run -->\s*^ *```sh\n(?P<shell>.*?)^ *```\n"
    r"|(?:^ *<!-- (?P<directive>not run|fails): (?P<argument>[^\n]+) -->\s*)?"
    r"^ *```sql\n(?P<sql>.*?)^ *```\n"
    r"(?:\s*^ *```output\n(?P<output>.*?)^ *```)?",
    re.MULTILINE | re.DOTALL,
)
END = "-- end of example --"


@dataclass
class Example:
    line: int
    sql: str
    sqlstate: str | None
    output: str | None

    def script(self):
        if self.sqlstate:
            return (
                f"\\set LAST_ERROR_SQLSTATE 00000\n\\set ON_ERROR_STOP off\n{self.sql}\n;\n"
                f"\\set ON_ERROR_STOP on\n\\echo {END} :LAST_ERROR_SQLSTATE\n"
            )
        return f"{self.sql}\n;\n\\echo {END}\n"


def through_shell(commands):
    """psql's way to run shell commands and stop if one fails."""
    encoded = base64.b64encode(commands.encode()).decode()
    return (
        f'\\set status `sh -ec "$(echo {encoded} | base64 -d)" >&2; echo $?`\n'
        "SELECT true AS succeeded WHERE :status = 0 \\gset"
    )


def examples(page):
    text = page.read_text()
    return [
        Example(
            line=text.count("\n", 0, part.start()) + 1,
            sql=through_shell(part["shell"]) if part["shell"] else part["hidden"] or part["sql"],
            sqlstate=part["argument"],
            output=part["output"],
        )
        for part in PARTS.finditer(text)
        if part["directive"] != "not run" and (part["hidden"] or part["sql"] or part["shell"])
    ]


def run_page(database, page):
    """Run the page in one psql session, and check each example's outcome."""
    found = examples(page)
    with tempfile.TemporaryDirectory() as directory:
        psql = subprocess.run(
            ["psql", "--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=on", "--pset=footer=off"],
            input="".join(example.script() for example in found),
            env=database.cluster.environment(database.name),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            cwd=directory,
            check=False,
        )
    *finished, rest = re.split(f"^{END} ?(.*)\n", psql.stdout, flags=re.MULTILINE)
    for example, printed, sqlstate in zip(found, finished[::2], finished[1::2], strict=False):
        where = f"{page.name}:{example.line} printed\n{printed}"
        assert (sqlstate or None) == example.sqlstate, where
        assert example.output is None or shows(example.output, printed), where
    if len(finished) // 2 < len(found):
        pytest.fail(f"{page.name}:{found[len(finished) // 2].line} failed:\n{rest}", pytrace=False)


def shows(documented, printed):
    def words(text):
        return " ".join(re.sub(r"^\s*[-+]+$", "", text, flags=re.MULTILINE).split())

    return doctest.OutputChecker().check_output(words(documented), words(printed), doctest.ELLIPSIS)
