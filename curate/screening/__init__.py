"""Finding copied, misplaced and incomplete masks in one case."""
