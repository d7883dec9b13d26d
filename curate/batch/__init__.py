"""Jobs over a cohort: tasks, executors and the resumable store."""
