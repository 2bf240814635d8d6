"""One reader per family of files. Each gives a Dataset, which `open_field` then checks."""
