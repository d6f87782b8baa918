"""Where a job's tasks run: on native executors, on Python ones, or on the training thread."""
