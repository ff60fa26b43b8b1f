"""A relay whose clock a test can move."""

from pathlib import Path

ENTRY = """\
import time
from pathlib import Path

from relay_addon.hooks import assemble

offset = Path(__file__).with_name("offset")
addons = assemble(None, lambda: time.time() + float(offset.read_text()))
"""


class Clock:
    """Start a relay with `script=clock.script`."""

    def __init__(self, folder):
        Path(folder).mkdir(parents=True)
        self.script, self._file, self.offset = Path(folder, "entry.py"), Path(folder, "offset"), 0
        self.script.write_text(ENTRY)
        self.advance(0)

    def advance(self, seconds):
        self.offset += seconds
        draft = self._file.with_suffix(".new")
        draft.write_text(str(self.offset))
        draft.replace(self._file)
