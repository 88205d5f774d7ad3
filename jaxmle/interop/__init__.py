"""Other libraries. Each is imported only when it is used."""
