"""The built-in derivative rules of library functions, written as anyone would write their own.

A cotangent is dL/dx + i dL/dy, so the pullback of a linear map is its conjugate transpose.
"""
