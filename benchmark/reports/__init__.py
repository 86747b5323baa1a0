"""Tables, statistics, figures and one HTML page from finished runs."""
