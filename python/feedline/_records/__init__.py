"""Sources whose records lie in large files: formats, indexes and blocks."""
