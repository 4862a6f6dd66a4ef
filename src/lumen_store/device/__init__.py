"""Batches as torch tensors, on the host or on a device. Importing its modules needs PyTorch."""
