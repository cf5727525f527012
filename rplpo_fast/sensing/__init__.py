"""Where a grid is observed, and what lies between the sensors."""
