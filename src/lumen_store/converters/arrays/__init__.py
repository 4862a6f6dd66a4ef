"""Drivers for files of plain arrays: NumPy, IDX, CIFAR-10 and libcw."""
