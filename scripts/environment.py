"""A virtual environment in the clone, made on first use. This needs only the standard library."""

import os
import subprocess
import sys
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def python_with(name: str, *requirements: str) -> str:
    """The interpreter of `.venv/<name>`, after `pip install <requirements>` from the root."""
    if sys.version_info < (3, 14):
        sys.exit(f"asdm2 needs Python 3.14 or newer, and this is {sys.version.split()[0]}.")
    home = ROOT / ".venv" / name
    python = str(home / ("Scripts" if os.name == "nt" else "bin") / "python")
    # Written last, so that an interrupted set-up starts again.
    stamp = home / "installed"
    wanted = f"{ROOT} {requirements}\n{(ROOT / 'pyproject.toml').read_text(encoding='utf-8')}"
    if not stamp.exists() or stamp.read_text(encoding="utf-8") != wanted:
        print(f"Installing {requirements[-1]} into {home} ...", flush=True)
        venv.create(home, clear=True, with_pip=True, symlinks=os.name != "nt")
        if subprocess.call([python, "-m", "pip", "install", "--quiet", *requirements], cwd=ROOT):
            sys.exit("The installation failed; pip's message is above.")
        stamp.write_text(wanted, encoding="utf-8")
    return python
