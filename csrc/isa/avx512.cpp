#if defined(__x86_64__)
#include "isa/kernels.h"

SECINFER_BEGIN_TARGET("avx512f,avx512dq")
#include "kernels/all.h"

namespace secinfer {

const VectorKernels kAvx512Vectors{kRingKernels<Ring<uint32_t, 64, 6, 4>, &kAvx2Pairs>,
                                   kRingKernels<Ring<uint64_t, 64, 6, 4>, &kAvx2Widening>, &kAvx2Transform};

}  // namespace secinfer
SECINFER_END_TARGET
#endif
