"""The Responses and Chat Completions formats: read a transcript, place a block."""
