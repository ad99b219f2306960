"""Writing LLVM IR as text, and turning it into object code."""
