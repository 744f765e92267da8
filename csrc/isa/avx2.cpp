#if defined(__x86_64__)
#include <immintrin.h>

#include "isa/kernels.h"

SECINFER_BEGIN_TARGET("avx2")
#include "kernels/all.h"
#include "kernels/digit_conv.h"

namespace secinfer {
namespace {

// AVX2 has no 64-bit product. The low halves' full product and both cross terms take one multiply each.
struct WideRing : Ring<uint64_t, 32, 2, 1> {
  using Halves = Vector<uint32_t, 32>;

  struct Sum {
    V low;
    Halves cross;

    SECINFER_INLINE void add(V x, V w) {
      low += V(_mm256_mul_epu32(__m256i(x), __m256i(w)));
      cross += Halves(x) * Halves(_mm256_shuffle_epi32(__m256i(w), _MM_SHUFFLE(2, 3, 0, 1)));
    }
    SECINFER_INLINE V total() const { return low + ((V(cross) + (V(cross) >> 32)) << 32); }
  };
};

struct PairRing : Ring<uint32_t, 32, 6, 1> {
  static SECINFER_INLINE V multiply(V x, V w) { return V(_mm256_madd_epi16(__m256i(x), __m256i(w))); }
  using Sum = SumOf<PairRing>;
};

// Its product reads only the low half of each lane.
struct HalfRing : WideningRing<32, 6> {
  static SECINFER_INLINE V broadcast(Input x) { return V(Vector<Input, 32>{} + x); }
  static SECINFER_INLINE V lanes(const Input* x) { return V(_mm256_cvtepu32_epi64(load<__m128i>(x))); }

  static SECINFER_INLINE V multiply(V x, V w) { return V(_mm256_mul_epi32(__m256i(x), __m256i(w))); }
  using Sum = SumOf<HalfRing>;
};

// Two products of digits stay below 2^15, so this never saturates.
struct Dot : HalvesDot<32, 6> {
  static SECINFER_INLINE V add(V sum, V x, V w) {
    return V(Halves(sum) + Halves(_mm256_maddubs_epi16(__m256i(x), __m256i(w))));
  }
};

}  // namespace

const ConvKernels kAvx2Pairs = kDirectKernels<PairRing>, kAvx2Widening = kConvKernels<HalfRing>;
const VectorKernels kAvx2Vectors{kRingKernels<Ring<uint32_t, 32, 6, 1>, &kAvx2Pairs>,
                                 kRingKernels<WideRing, &kAvx2Widening>, &kAvx2Transform};
const DigitKernels kAvx2Digits = kDigitKernels<Dot>;

}  // namespace secinfer
SECINFER_END_TARGET
#endif
