"""The ideas that every other package uses."""
