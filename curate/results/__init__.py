"""What an output folder holds for a cohort, and how each case's results stay current."""
