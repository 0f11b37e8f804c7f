"""The runtime that executes agents as machine code, from Python and in the compiled loop.

An agent's state is a NamedTuple of arrays and numbers, and its `Rules` are `@kernel` functions.
`BoundKernels` pins the state in memory and compiles the kernels behind one C function, so that the
loop and the portfolios are compiled once and can call any agent.
"""
