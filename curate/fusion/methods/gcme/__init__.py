"""Graph cuts with multiple experts (Mahapatra, arXiv:1612.02166). docs/gcme.md lists the decisions made."""
