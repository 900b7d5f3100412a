"""Running work on ranks: devices, warm parents, tasks and jobs."""
