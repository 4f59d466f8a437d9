"""The trainer. It imports no topic: they plug in through `Method`.

learner.py is the loop, collectors.py its plain plugs, and setup.py what a recipe names.
session.py is `train`, which keeps a learner's steps in a folder, and run.py reads that back.
"""
