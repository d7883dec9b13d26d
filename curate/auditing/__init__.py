"""Auditing raters: `case` measures one case, and `cohort` turns all cases' records into the tables."""
