#if defined(__x86_64__)
#include <immintrin.h>

#include "isa/kernels.h"

SECINFER_BEGIN_TARGET("avx2")
#include "kernels/transform.h"

namespace secinfer {
namespace {

struct FourLanes {
  using V = Vector<uint64_t, 32>;
  using Halves = Vector<uint32_t, 32>;

  static SECINFER_INLINE V splat(uint64_t x) { return V{x, x, x, x}; }

  static SECINFER_INLINE V fold(V x, V bound) {
    const auto less = __m256d(x - bound);
    return V(_mm256_blendv_pd(less, __m256d(x), less));
  }

  static SECINFER_INLINE void transpose(V (&x)[4]) {
    const __m256i a = _mm256_unpacklo_epi64(__m256i(x[0]), __m256i(x[1]));
    const __m256i b = _mm256_unpackhi_epi64(__m256i(x[0]), __m256i(x[1]));
    const __m256i c = _mm256_unpacklo_epi64(__m256i(x[2]), __m256i(x[3]));
    const __m256i d = _mm256_unpackhi_epi64(__m256i(x[2]), __m256i(x[3]));
    x[0] = V(_mm256_permute2x128_si256(a, c, 0x20)), x[1] = V(_mm256_permute2x128_si256(b, d, 0x20));
    x[2] = V(_mm256_permute2x128_si256(a, c, 0x31)), x[3] = V(_mm256_permute2x128_si256(b, d, 0x31));
  }

  static SECINFER_INLINE V swap(V x) { return V(_mm256_shuffle_epi32(__m256i(x), _MM_SHUFFLE(2, 3, 0, 1))); }
  static SECINFER_INLINE V low_product(V x, V y) { return V(_mm256_mul_epu32(__m256i(x), __m256i(y))); }

  // The quotient leaves out the low halves' product and the carries, so it is short by at most 2 more.
  static SECINFER_INLINE V times(V x, V value, V quotient, V q) {
    const V high = swap(x), quotient_high = swap(quotient);
    const V estimate = low_product(high, quotient_high) + (low_product(high, quotient) >> 32) +
                       (low_product(x, quotient_high) >> 32);
    const V cross = V(Halves(high) * Halves(value) - Halves(estimate) * Halves(swap(q)));
    return low_product(x, value) - low_product(estimate, q) + ((cross + swap(cross)) << 32);
  }
};

}  // namespace

const TransformKernels kAvx2Transform{Butterflies<FourLanes>::forward, Butterflies<FourLanes>::inverse};

}  // namespace secinfer
SECINFER_END_TARGET
#endif
