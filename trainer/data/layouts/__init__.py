"""Finding a data set under a root, and indexing it.

`search` holds the rule. It looks at names and samples only, and returns a `Source` for each split.
A source is indexed when a command asks for it, by the reader of its layout.
"""
