"""Running tasks on workers and keeping a crash-safe ledger of their files. It knows nothing of masks."""
