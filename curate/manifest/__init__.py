"""The Parquet manifest: its schema, reading and writing it, and loading a case from its rows."""
