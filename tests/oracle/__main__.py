"""Write the golden traces, and say which guards act in each."""

import json

from asdm2.parity import Recording
from asdm2.parity._cases import case_of
from tests import ROOT

from .cases import CASES
from .traces import trace

folder = ROOT / "adapters/asdm2/parity/traces"
results = {name: trace(case_of(problem, "float64")) for name, problem in CASES.items()}
for old in folder.glob("*.json"):
    old.unlink()
for name, (recording, events) in results.items():
    # The last digits depend on the machine, and would change the files for nothing.
    steps = json.loads(json.dumps(recording.steps), parse_float=lambda x: float(f"{float(x):.11e}"))
    Recording(steps).save(folder / f"{name}.json", problem=CASES[name])
    print(f"{name}: {', '.join(f'{event} ({count})' for event, count in events.items())}")
