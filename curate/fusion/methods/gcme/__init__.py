"""Graph cuts with multiple experts (Mahapatra, arXiv:1612.02166).

Sections and equations are cited by the paper's numbers. docs/validation/paper.md lists the departures from it.
"""
