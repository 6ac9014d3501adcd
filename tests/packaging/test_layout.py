import ast
import re
import sys

from tests import ROOT


def absolute_imports(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield node.module.partition(".")[0]


def test_the_core_imports_one_package_through_one_door():
    foreign = {
        (path.name, name)
        for path in (ROOT / "asdm2core").rglob("*.py")
        for name in absolute_imports(path)
        if name not in sys.stdlib_module_names
    }
    assert foreign == {("_compat.py", "array_api_compat")}


def test_links_in_the_manual_lead_somewhere():
    links = [
        page.parent / target
        for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]
        for target in re.findall(r"\]\((?!https?:)([^)#]+)[^)]*\)", page.read_text("utf-8"))
    ]
    assert links
    assert [link for link in links if not link.exists()] == []
