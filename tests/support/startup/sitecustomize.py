"""The tests and their workers verify exports in the process that they have, since a new one must import torch.

With VERIFY_AFRESH set, and in the tests of an installed copy, verification starts its own process as usual.
"""

import json
import os
import subprocess
from importlib import import_module
from pathlib import Path

_run = subprocess.run


def run(command, *arguments, **options):
    if "llm_studio.export.verify" not in map(str, command) or "VERIFY_AFRESH" in os.environ:
        return _run(command, *arguments, **options)
    request = Path(command[-1])
    result = import_module(command[-2]).handle(json.loads(request.read_text()))
    request.with_name("reply.json").write_text(json.dumps({"result": result}))
    return None


subprocess.run = run
