"""`convert` itself: which driver reads a source, the one loop over its rows, and where they go."""
