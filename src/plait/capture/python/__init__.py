"""Python itself: a partial evaluator over a function's AST, and the builtins that it needs."""
