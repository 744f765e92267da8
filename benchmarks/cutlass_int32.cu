// The baseline of benchmarks/gpu.py: CUTLASS on the plain integer units, as PIGEON and Piranha use it.
#include <cutlass/conv/kernel/default_conv2d_fprop.h>
#include <cutlass/gemm/device/gemm.h>

// This one needs those above.
#include <cutlass/conv/device/implicit_gemm_convolution.h>

namespace {

using cutlass::gemm::GemmShape;
using cutlass::layout::RowMajor;
using cutlass::layout::TensorNHWC;

template <int kColumns>
using Convolution =
    cutlass::conv::device::ImplicitGemmConvolution<typename cutlass::conv::kernel::DefaultConv2dFprop<
        int, TensorNHWC, int, TensorNHWC, int, TensorNHWC, int, cutlass::arch::OpClassSimt,
        cutlass::arch::Sm80, GemmShape<128, kColumns, 8>, GemmShape<32, 64, 8>, GemmShape<1, 1, 1>,
        cutlass::epilogue::thread::LinearCombination<int, 1, int, int>,
        cutlass::gemm::threadblock::GemmIdentityThreadblockSwizzle<>, 4, cutlass::arch::OpMultiplyAdd,
        cutlass::conv::IteratorAlgorithm::kOptimized>::Kernel>;

template <int kColumns>
cutlass::Status convolve(int* x, int* w, int* y, int samples, int side, int channels, int outputs) {
  const cutlass::Tensor4DCoord in{samples, side, side, channels}, filter{outputs, 3, 3, channels},
      out{samples, side, side, outputs};
  const cutlass::conv::Conv2dProblemSize problem(in, filter, {1, 1, 1, 1}, {1, 1}, {1, 1}, out,
                                                 cutlass::conv::Mode::kCrossCorrelation, 1);
  return Convolution<kColumns>()({problem,
                                  {x, TensorNHWC::packed(in)},
                                  {w, TensorNHWC::packed(filter)},
                                  {y, TensorNHWC::packed(out)},
                                  {y, TensorNHWC::packed(out)},
                                  {1, 0}});
}

}  // namespace

// Both run on the default stream, and return zero on success.

// y = x w, all square and row-major.
extern "C" int gemm(int* x, int* w, int* y, int size) {
  using Gemm = cutlass::gemm::device::Gemm<int, RowMajor, int, RowMajor, int, RowMajor>;
  return static_cast<int>(Gemm()({{size, size, size}, {x, size}, {w, size}, {y, size}, {y, size}, {1, 0}}));
}

// 3x3 with a padding of one, on square images. A layer with few outputs gets a tile that it fills.
extern "C" int conv(int* x, int* w, int* y, int samples, int side, int channels, int outputs) {
  return static_cast<int>(
      (outputs > 64 ? convolve<128> : convolve<64>)(x, w, y, samples, side, channels, outputs));
}
