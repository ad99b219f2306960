"""Graph IR to graph IR: forward mode and reverse mode.

Three operations exist only while a function is being differentiated:

    ruled(arguments..., site=)      a call of a function with derivative rules; its block is the body
    checkpoint()                    the results of its block, which the reverse pass computes again
    attach(values..., inputs...)    the values, whose derivative with respect to the inputs is its block:
                                    a pullback in reverse mode, and a differential in forward mode

`prepare` turns the first two into the third wherever they are on the differentiated path. An `if` that
`is_passive` writes only what is written again before anything reads it, unless an exception comes first.
"""
