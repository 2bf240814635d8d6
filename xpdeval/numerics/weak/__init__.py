"""The weak form: test functions, and integration by parts."""
