"""`where`, as a wrapper directly around any connector, so that it sees the columns which are later excluded or hashed.

It knows no particular connector, and stores nothing but a mark in the definition of each filtered table.
"""
