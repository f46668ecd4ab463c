"""Files: how they are written safely, the names in them, and how those of earlier formats are read."""
