"""One backbone a file. Its name, with dashes for underscores, is that of `--backbone`."""
