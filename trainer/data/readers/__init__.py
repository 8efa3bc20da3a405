"""A description of a split -> its index.

Runs store descriptions, so a reader decides nothing, and its results must never change.
"""
