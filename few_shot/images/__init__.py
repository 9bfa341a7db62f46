"""From an image file to a network's input.

`few-shot export` copies this folder beside a graph. So it imports only NumPy, Pillow, SciPy for
tidying, and `few_shot.errors`, which goes with it.
"""
