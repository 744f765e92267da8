// Inlining and unrolling, in headers that the CPU and CUDA builds may share.
#pragma once

#define SECINFER_PRAGMA(text) _Pragma(#text)
#if defined(__CUDACC__)
#define SECINFER_INLINE __host__ __device__ __forceinline__
#else
#define SECINFER_INLINE inline __attribute__((always_inline))
#endif
#if defined(__CUDA_ARCH__)
#define SECINFER_UNROLL SECINFER_PRAGMA(unroll)
#define SECINFER_UNROLL_BY(count) SECINFER_PRAGMA(unroll count)
#elif defined(__CUDACC__)
#define SECINFER_UNROLL
#define SECINFER_UNROLL_BY(count)
#else
#define SECINFER_UNROLL SECINFER_PRAGMA(GCC unroll 16)
#define SECINFER_UNROLL_BY(count) SECINFER_PRAGMA(GCC unroll count)
#endif
