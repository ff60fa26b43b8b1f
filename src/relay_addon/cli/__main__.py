"""How `exec` starts a relay with its own Python, wherever the `context-relay` script is."""

from relay_addon.cli import main

main()
