"""Examples: one reader a format, generated scenes, and their split into tasks."""
