#include "kernels/modular.h"
#include "kernels/transform.h"

namespace secinfer {
namespace {

struct OneLane {
  using V = uint64_t;

  static SECINFER_INLINE V splat(uint64_t x) { return x; }
  static SECINFER_INLINE V fold(V x, V bound) { return secinfer::fold(x, bound); }
  static SECINFER_INLINE void transpose(V (& /*x*/)[4]) {}
  static SECINFER_INLINE V times(V x, V value, V quotient, V q) { return shoup(x, value, quotient, q); }
};

}  // namespace

const TransformKernels kPortableTransform{Butterflies<OneLane>::forward, Butterflies<OneLane>::inverse};

}  // namespace secinfer
