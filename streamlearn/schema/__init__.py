"""Schema inference, the columns' roles, and the layout of a row's features."""
