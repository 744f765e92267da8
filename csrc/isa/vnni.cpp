#if defined(__x86_64__)
#include <immintrin.h>

#include "isa/kernels.h"

SECINFER_BEGIN_TARGET("avx512f,avx512bw,avx512vnni")
#include "kernels/digit_conv.h"

namespace secinfer {
namespace {

struct Dot {
  using V = Vector<uint32_t, 64>;
  static constexpr int kRows = 12;

  // The last operand is the signed one. Digits are below 128, so it may be theirs, which loads broadcast.
  static SECINFER_INLINE V add(V sum, V x, V w) {
    return V(_mm512_dpbusd_epi32(__m512i(sum), __m512i(w), __m512i(x)));
  }
  static SECINFER_INLINE V total(V sum) { return sum; }
  static int64_t steps(int64_t /*prime*/) { return INT32_MAX; }
};

}  // namespace

const DigitKernels kVnniDigits = kDigitKernels<Dot>;

}  // namespace secinfer
SECINFER_END_TARGET
#endif
