"""A run's folder: writing it safely, reading it back, and the tables that derive from it."""
