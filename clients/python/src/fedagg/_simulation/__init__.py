"""`simulate`: many names on one machine, over a few worker processes."""
