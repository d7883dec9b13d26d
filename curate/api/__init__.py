"""The public functions, which `curate` exports. Each imports its machinery only when it is called."""
