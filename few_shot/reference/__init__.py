"""The interface of the PyTorch reference, over the rest of the package."""
