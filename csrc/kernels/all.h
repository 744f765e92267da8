// Every vector kernel, for one ring on one instruction set.
#pragma once

#include "kernels/conv.h"
#include "kernels/gather.h"
#include "kernels/rescale.h"
#include "kernels/stage.h"
#include "kernels/winograd.h"

namespace secinfer {
namespace {

template <class Ring>
constexpr ConvKernels kDirectKernels{Ring::kPixels, Ring::kPanels, convolve<Ring>, {}};

template <class Ring, int kKind>
constexpr PatchKernels kPatchKernels{spread<typename Ring::Input, sizeof(typename Ring::V), kKind>,
                                     collect<Ring, kKind>};

template <class Ring>
constexpr ConvKernels kConvKernels{Ring::kPixels,
                                   Ring::kPanels,
                                   convolve<Ring>,
                                   {kPatchKernels<Ring, 0>, kPatchKernels<Ring, 1>, kPatchKernels<Ring, 2>}};

template <class Ring, const ConvKernels* kNarrow>
constexpr RingKernels kRingKernels{kConvKernels<Ring>, kNarrow, rescale<typename Ring::Word>, run_stage<Ring>,
                                   gather<typename Ring::Word>};

}  // namespace
}  // namespace secinfer
