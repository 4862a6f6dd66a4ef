"""The parts of the torch loader: tensors, devices and training frameworks. Importing them needs PyTorch."""
