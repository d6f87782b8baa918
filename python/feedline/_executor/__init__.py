"""What runs in a Python job's templates and executors."""
