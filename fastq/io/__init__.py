"""Other tools' models, and files, to and from plain arrays."""
