"""Order, apart from I/O: which rows to read together, and in what order to serve them."""
