"""The exact model in fused Triton kernels. With TRITON_INTERPRET=1 they run on CPU tensors, as in the tests."""

MIN_CAPABILITY_MAJOR = 8  # the oldest compute capability that Triton supports
