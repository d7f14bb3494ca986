"""Other tools' files: a module or a folder for each tool, reading and writing."""
