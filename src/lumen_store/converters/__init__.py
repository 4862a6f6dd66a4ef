"""One driver for each kind of input, and `convert`, which runs them."""
