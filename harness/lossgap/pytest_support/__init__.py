"""What the pytest plugin loads once it meets a scenario."""
