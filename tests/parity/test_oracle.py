"""The golden traces are the oracle's, and reach every guard."""

import ast
import re
from collections import Counter

from asdm2 import parity
from tests import ROOT
from tests.oracle.cases import CASES
from tests.oracle.traces import trace

ALGORITHM = [
    path
    for path in (ROOT / "tests/oracle").glob("*.py")
    if path.stem not in ("cases", "traces", "__main__")
]


def test_the_traces_are_current():
    traces = parity.golden_traces()
    assert {t.name: t.problem for t in traces} == CASES, "Run `python -m tests.oracle`."
    for golden in traces:
        assert parity.compare(trace(golden.case())[0], golden.expected, 1e-10).error < 1e-10


def test_every_guard_acts_in_some_trace():
    events = sum((trace(golden.case())[1] for golden in parity.golden_traces()), Counter())
    source = "".join(path.read_text("utf-8") for path in ALGORITHM)
    named = set(re.findall(r'events\["([^"]+)"\]', source))
    named |= {f"{bound} from a_{x}" for bound in ("beta0", "gamma") for x in ("beta", "lambda")}
    assert set(events) == named


def test_the_oracle_shares_no_code_with_the_product():
    imported = set()
    for path in ALGORITHM:
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.Import):
                imported |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module or "")
    assert "numpy" in imported
    assert not [name for name in imported if name.startswith("asdm2")]
