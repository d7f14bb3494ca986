"""Reading and writing files: our own tables, and those of other tools."""
