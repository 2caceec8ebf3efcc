"""The modelled efficiency of the CUDA kernels: counts from the simulated GPU, turned into times on an H100.

docs/cuda.rst gives the method, and what it leaves out.
"""
