"""Running a model: where to read and write, what to read, and in which batches."""
