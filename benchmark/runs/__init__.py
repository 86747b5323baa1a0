"""A run's folder: writing it safely, reading it back, and its recall. No PyTorch."""
