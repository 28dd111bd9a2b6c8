"""The version of fastq, which saved files record."""

__version__ = "0.2.0"
