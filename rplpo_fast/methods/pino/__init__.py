"""The physics-informed neural operator of a walled basin, which learns from full states."""
