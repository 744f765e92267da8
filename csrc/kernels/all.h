// Every vector kernel, for one ring on one instruction set.
#pragma once

#include "kernels/conv.h"
#include "kernels/gather.h"
#include "kernels/stage.h"
#include "kernels/winograd.h"

namespace secinfer {
namespace {

template <class Ring>
constexpr RingKernels kRingKernels{Ring::kPixels,  Ring::kPanels,   convolve<Ring>,
                                   winograd<Ring>, run_stage<Ring>, gather<Ring>};

}  // namespace
}  // namespace secinfer
