"""The Parquet manifest: finding files, describing them, and loading cases."""
