"""`scripts/soak`. Each scene yields its figures, and adds what went wrong to `problems`."""
