"""Works out what a shell command would do. Start at `findings.py`.

`parser.py` makes a tree, `steps.py` flattens it into single commands, and the other modules know particular programs.
"""
