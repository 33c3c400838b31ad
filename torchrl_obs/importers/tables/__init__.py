"""What the importers of tables share: rows out of files, and a run out of rows."""
