"""The results database, which is an index of the store, and the web app on top of it.

`indexing` copies runs into the tables, and `queries` reads them. Each page in `routes` is a function that takes a
`Site` and returns text. `web` serves the pages, and `export` writes them to a folder.
"""
