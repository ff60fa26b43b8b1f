"""A turn from request to completion, the same for HTTP and WebSocket. Knows nothing of flows."""
