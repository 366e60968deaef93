"""The kernel compiler: the only package that imports numba or llvmlite.

Other packages use two modules: `kernel` for the decorator, and `cpu` for the intrinsics and the
vector widths. numba is imported only when a kernel has to be compiled.

There are two back ends. `cached_backend`, the default, links object code from a cache on disk.
`checked_backend` compiles with plain `numba.njit` and bounds checks, again in every process.
"""
