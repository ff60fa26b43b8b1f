"""`scripts/demo`: a scripted session through the real relay."""
