"""Which files are whose masks of which case: from patterns, from a table, or from the layout itself."""
