"""How planning kernels are compiled. None allocates, so none needs reference counts, which slow compiling and loops."""

from functools import partial

from fastq.compiler import jit

kernel = partial(jit.kernel, _nrt=False)
inline = partial(jit.inline, _nrt=False)
