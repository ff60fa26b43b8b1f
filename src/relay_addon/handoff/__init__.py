"""What goes into a handoff, and when. Pure functions: nothing here does I/O."""
