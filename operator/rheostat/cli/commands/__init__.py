"""Holds one module for each command. The module has the command's name and a function `command`.

Every module here is imported to build `--help`, so it imports heavy modules only inside its functions.
"""
