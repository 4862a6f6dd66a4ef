"""Views whose items are patches of cells."""
