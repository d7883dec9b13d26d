"""Graph cuts with multiple experts (Mahapatra, arXiv:1612.02166).

Sections and equations are cited by the paper's numbers. docs/reference/fusion.md lists where the code departs from the paper.
"""
