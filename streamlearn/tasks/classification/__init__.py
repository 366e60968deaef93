"""Binary and multiclass classification."""
