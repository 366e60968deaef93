"""JSON Lines detection and parsing."""
