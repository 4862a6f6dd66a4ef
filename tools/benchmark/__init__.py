"""Measures lumen-store against its peers and the limits of the machine. Needs Linux."""
