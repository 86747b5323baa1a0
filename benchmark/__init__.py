"""A benchmark for continual vision-language learning."""
