"""The `manifold-steer` command.

Each subcommand is a function in a file of its own, and is listed in `commands`. So that `--help`
is quick, no file here imports torch at its top: they reach the library through `ms.`, which loads
each name when it is first used.
"""
