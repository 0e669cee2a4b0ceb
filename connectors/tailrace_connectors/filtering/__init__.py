"""`where`, as a wrapper directly around any connector, so that it sees the columns which are later excluded or hashed.

It knows no particular connector, and marks the definition of each filtered table with its condition.
"""
