"""Reports on data and models, as text, JSON and HTML."""
