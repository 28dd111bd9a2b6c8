"""Plain Python as kernels that run many agents side by side. The only importer of LLVM and of Numba's internals."""
