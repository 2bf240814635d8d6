"""Reading, checking and aligning labelled data."""
