"""What the data can tell: other laws that fit, missing terms, and errors on held-out parts."""
