"""The experiments of Mahapatra, arXiv:1612.02166. docs/validation/paper.md has their results."""
