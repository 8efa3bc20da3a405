"""A root and the `data.*` settings -> a description of each split, or a question.

All heuristics are here. They may change freely, because a run stores their result.
"""
