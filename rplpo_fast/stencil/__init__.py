"""The stencil compiler: expressions, their derivatives, and the programs that back ends run.

Nothing here knows of torch or of any equation.
"""
