"""Our steps against PyTorch's. Run it with `python -m benchmarks.speed`."""
