"""From what users hold to checked, weighted rows."""
