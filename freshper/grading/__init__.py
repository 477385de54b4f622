"""Finds the answer in a reply and compares it with a reference. What is in doubt scores 0.

`extraction` finds the answer, and `spelling` brings it to one form. `grammar` reads that into a tree, and
`compare` matches two trees, with SymPy (`symbolic`, `algebra`) where fractions do not suffice.
`phrases` compares answers that are text.
"""
