"""Reads and writes tables. Readers return rows of cells, and `layout` finds the table in them."""
