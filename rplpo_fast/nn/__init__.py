"""The losses and the solver as torch modules. Arguments are checked once, here."""
