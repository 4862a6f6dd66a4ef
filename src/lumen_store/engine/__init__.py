"""Views as plain data, and the reading and gathering of their rows."""
