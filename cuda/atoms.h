// The matrix instructions: unsigned bytes times signed bytes, 32 deep, into 32-bit sums that wrap.
#pragma once

#include <cute/tensor.hpp>
#include <type_traits>
#include <utility>

namespace secinfer {

// One warp, 16 rows by 8 columns, on sm_80 and newer.
using WarpAtom = cute::SM80_16x8x32_S32U8S8S32_TN;

// Four warps, 64 rows, on sm_90a. Each warp holds its rows and its sums just as it would for WarpAtom.
template <int kColumns>
using WarpgroupAtom =
    std::conditional_t<kColumns == 64, cute::SM90_64x64x32_S32U8S8_RS_TN, cute::SM90_64x32x32_S32U8S8_RS_TN>;

// From (column, depth) to a byte: bricks of 8 columns by 16 deep, which both kinds read with no bank
// conflict.
template <int kColumns>
using WeightPlane = cute::Layout<
    cute::Shape<cute::Shape<cute::_8, cute::Int<kColumns / 8>>, cute::Shape<cute::_16, cute::_2>>,
    cute::Stride<cute::Stride<cute::_16, cute::_256>, cute::Stride<cute::_1, cute::_128>>>;

}  // namespace secinfer
