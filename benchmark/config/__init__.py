"""From names, YAML files and flags to the settings and classes of a run."""
