#include "kernels/all.h"

namespace secinfer {

const VectorKernels kPortableVectors{kRingKernels<Ring<uint32_t, 16, 2, 1>>,
                                     kRingKernels<Ring<uint64_t, 16, 2, 1>>};

}  // namespace secinfer
