"""Reading and writing tables. Formats give rows of cells, and `layout` finds the table in them."""
