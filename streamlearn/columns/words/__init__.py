"""The column type for tokenized free text and lists."""
