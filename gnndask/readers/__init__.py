"""One reader per input format. `load` recognises the format from the path."""
