"""`export`: a compiled function as a package that needs only NumPy.

`coverage` chooses variants that serve every call between them, `freezing` cuts each loose from this process,
and `levels` compiles it for each kind of CPU. Their Python side is Plait's own code: `shelving` pickles the
objects, and `bundling` gathers the statements that those need. `opening`, `unpacking`, `restoring`,
`classes`, `stand_ins` and `calling` run in the package.
"""
