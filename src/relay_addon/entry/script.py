"""The entry file that `context-relay run` gives to `-s`.

It has a folder to itself because mitmproxy puts a script's folder first on the import path.
"""

from relay_addon.config import CHECKOUT
from relay_addon.hooks import assemble

addons = assemble(CHECKOUT)
