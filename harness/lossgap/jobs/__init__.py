"""What to train: the job schema, its files and its text."""
