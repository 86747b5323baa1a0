"""One adapter a model. Each has a YAML file of the same name with its default settings."""
