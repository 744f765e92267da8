#include "kernels/all.h"
#include "kernels/digit_conv.h"

namespace secinfer {

const VectorKernels kPortableVectors{kRingKernels<Ring<uint32_t, 16, 2, 1>>,
                                     kRingKernels<Ring<uint64_t, 16, 2, 1>>, &kPortableTransform};
const DigitKernels kPortableDigits = kDigitKernels<HalvesDot<16, 2>>;

}  // namespace secinfer
