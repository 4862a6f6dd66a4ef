"""Divides rows into parts, keeping linked rows together and strata balanced. It writes nothing."""
