"""The nightly convergence job: long runs over paired seeds, and their history."""
