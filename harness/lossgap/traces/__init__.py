"""What a job did, as plain data."""
