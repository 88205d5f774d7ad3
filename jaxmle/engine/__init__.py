"""One solver for every fit: arrays in, arrays out. It knows no family by name."""
