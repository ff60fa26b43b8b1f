"""An entry file for a relay in which the function that the file `victim` names raises."""

import os
import sys
from pathlib import Path

from relay_addon import hooks

HERE = Path(__file__).parent
PACKAGE = f"{Path(hooks.__file__).parents[1]}{os.sep}"
VICTIM = os.open(HERE / "victim", os.O_RDONLY)


def on_call(code, _offset):
    if not code.co_filename.startswith(PACKAGE):
        return sys.monitoring.DISABLE
    name = f"{code.co_filename.removeprefix(PACKAGE)}:{code.co_qualname}"
    victim = os.pread(VICTIM, 500, 0).decode()
    if victim in ("record", name):
        with (HERE / ("raised" if victim == name else "ran")).open("a") as file:
            print(name, file=file)
    if victim == name:
        raise RuntimeError("sabotage")
    return None


sys.monitoring.use_tool_id(4, "saboteur")
sys.monitoring.register_callback(4, sys.monitoring.events.PY_START, on_call)
sys.monitoring.set_events(4, sys.monitoring.events.PY_START)
addons = hooks.assemble(None)
