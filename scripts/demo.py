"""Install asdm2 into .venv/demo and run examples/digits.py there, with the same arguments."""

import subprocess
import sys

from environment import ROOT, python_with

python = python_with("demo", "--editable", ".[demo]")
sys.exit(subprocess.call([python, str(ROOT / "examples" / "digits.py"), *sys.argv[1:]]))
