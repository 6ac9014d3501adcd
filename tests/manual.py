"""Running the Python blocks of the README and the docs."""

import re

from tests import ROOT


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", (ROOT / page).read_text("utf-8"), re.S | re.M)


def readme_test(adapter):
    """A test of the README's snippet for one adapter, which prints its final loss."""

    def test(capsys):
        (snippet,) = [block for block in blocks("README.md") if f"asdm2.{adapter}" in block]
        exec(snippet, {})
        assert float(capsys.readouterr().out) < 1e-3

    return test
