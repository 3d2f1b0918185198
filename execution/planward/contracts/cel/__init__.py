"""CEL over Python's own values, so that numbers are exact and data comes back as it went in.

The `cel` library checks an expression's syntax and supplies its functions. It cannot be given other operators, shows no
syntax tree, and turns every decimal into a float, so operators and loops are evaluated here.
"""
