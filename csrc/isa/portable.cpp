#include "kernels/all.h"
#include "kernels/digit_conv.h"

namespace secinfer {
namespace {

struct PairRing : Ring<uint32_t, 16, 2, 1> {
  static SECINFER_INLINE V high(V x) { return V(Vector<int32_t, 16>(x) >> 16); }

  static SECINFER_INLINE V multiply(V x, V w) { return high(x) * high(w) + high(x << 16) * high(w << 16); }
  using Sum = SumOf<PairRing>;
};

}  // namespace

const VectorKernels kPortableVectors{
    kRingKernels<Ring<uint32_t, 16, 2, 1>, &kDirectKernels<PairRing>>,
    kRingKernels<Ring<uint64_t, 16, 2, 1>, &kConvKernels<WideningRing<16, 2>>>, &kPortableTransform};
const DigitKernels kPortableDigits = kDigitKernels<HalvesDot<16, 2>>;

}  // namespace secinfer
