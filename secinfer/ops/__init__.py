"""Typed wrappers and fake kernels for `torch.ops.secinfer.*`.

Ring elements are int32 or int64 tensors, and all arithmetic on them wraps.
"""
