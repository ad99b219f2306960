"""The built-in derivative rules of library functions, written as anyone would write their own."""
