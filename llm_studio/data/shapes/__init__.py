"""A table's rows -> examples, for each shape of table."""
