"""The fusion methods, one module or package each."""
