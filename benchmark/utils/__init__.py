"""Files, progress and threads: what every other package may use. No PyTorch."""
