"""What a problem is written in: equations, operators, grids, boundaries and schemes."""
