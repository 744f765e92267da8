// A convolution of labels modulo one prime, as a product of byte matrices with one final reduction.
//
// A `Dot` gives `V`, a vector of 32-bit words, and `kRows`, how many rows of a panel fill the registers; and
//   add(sum, x, w)   adds to each word the four products of its bytes in x and w, which are below 128
//   total(sum)       what has been added, if that was at most `steps(prime)` times
#pragma once

#include "kernels/vector.h"
#include "residues/job.h"

namespace secinfer {
namespace {

// For instruction sets that multiply bytes only into 16 bits. Small digits let those sums run for long.
template <int kBytes, int kTileRows>
struct HalvesDot {
  using V = Vector<uint32_t, kBytes>;
  using Halves = Vector<uint16_t, kBytes>;
  static constexpr int kRows = kTileRows;

  static SECINFER_INLINE V add(V sum, V x, V w) {
    return V(Halves(sum) + (Halves(x) & 0xff) * (Halves(w) & 0xff) + (Halves(x) >> 8) * (Halves(w) >> 8));
  }
  static SECINFER_INLINE V total(V sum) { return (sum & 0xffff) + (sum >> 16); }
  static int64_t steps(int64_t prime) { return 0xffff / (2 * (prime - 1) * (prime - 1)); }
};

// Takes any word to its remainder, in constant time.
template <class Dot>
class Remainder {
  using V = typename Dot::V;
  using Signed = Vector<int32_t, sizeof(V)>;
  using Floats = Vector<float, sizeof(V)>;

 public:
  using Bytes = Vector<uint8_t, sizeof(V) / 4>;

  explicit Remainder(uint32_t prime)
      : prime_(prime), fold_((1U << 16) % prime), inverse_((1 - 0x1p-22F) / static_cast<float>(prime)) {}

  SECINFER_INLINE Bytes operator()(V x) const {
    // Below 2^23 a float holds it exactly, and the quotient is right or one short.
    x = (x >> 16) * fold_ + (x & 0xffff);
    x -= V(__builtin_convertvector(__builtin_convertvector(Signed(x), Floats) * inverse_, Signed)) * prime_;
    const V less = x - prime_;
    return __builtin_convertvector(
        __builtin_convertvector(less < x ? less : x, Vector<uint16_t, sizeof(V) / 2>), Bytes);
  }

 private:
  const uint32_t prime_, fold_;
  const float inverse_;
};

// Shoup's product: a byte times factor / prime, in 8 binary places, gives a quotient that is at most one
// short. The factor may be secret, so it is not divided.
template <int kBytes>
void add_digits(const uint8_t* to, const uint8_t* x, uint16_t factor, uint16_t prime, int64_t count,
                uint8_t* out) {
  using Bytes = Vector<uint8_t, kBytes>;
  using Pairs = Vector<uint16_t, kBytes>;
  const uint16_t ratio = uint64_t{factor} * (0xffffffffU / prime + 1) >> 24;
  const auto wrap = [&](Bytes sum) {
    const Bytes less = sum - static_cast<uint8_t>(prime);
    return less < sum ? less : sum;
  };
  const auto times_factor = [&](Pairs bytes) { return bytes * factor - (bytes * ratio >> 8) * prime; };
  const auto add = [&](Bytes sum, Pairs pairs) {
    return wrap(sum + wrap(Bytes(times_factor(pairs & 0xff) | times_factor(pairs >> 8) << 8)));
  };
  int64_t at = 0;
  for (; at + kBytes <= count; at += kBytes) store(out + at, add(load<Bytes>(to + at), load<Pairs>(x + at)));
  for (; at < count; ++at) out[at] = add(Bytes{to[at]}, Pairs{x[at]})[0];
}

// What one output pixel reads, end to end, with zeros for padding.
inline void copy_patch(const DigitConvJob& job, int64_t row, int64_t group, uint8_t* patch) {
  const Geometry& g = job.geometry;
  const int64_t channels = g.channels / g.groups, line = row / g.out_width;
  const int64_t top = line % g.out_height * g.stride_down - g.padding_above;
  const int64_t left = row % g.out_width * g.stride_across - g.padding_left;
  const uint8_t* image = job.input + line / g.out_height * g.height * g.width * g.channels + group * channels;
  const bool adjoin =
      g.groups == 1 && g.dilation_across == 1 && left >= 0 && left + g.kernel_width <= g.width;
  const int64_t taps = adjoin ? g.kernel_width : 1, run = taps * channels;
  for (int64_t down = 0; down < g.kernel_height; ++down) {
    for (int64_t across = 0; across < g.kernel_width; across += taps, patch += run) {
      const int64_t y = top + down * g.dilation_down, x = left + across * g.dilation_across;
      const bool inside = y >= 0 && y < g.height && x >= 0 && x < g.width;
      inside ? std::memcpy(patch, image + (y * g.width + x) * g.channels, run) : std::memset(patch, 0, run);
    }
  }
}

template <class Dot>
class DigitTile {
  using V = typename Dot::V;
  static constexpr int kVectors = kDigitPanel * kDigitQuad / sizeof(V);

 public:
  SECINFER_INLINE DigitTile(const uint8_t* patches, const uint8_t* panel, int64_t quads, int64_t steps) {
    for (int64_t begin = 0; begin < quads; begin += steps) {
      V sums[Dot::kRows][kVectors] = {};
      for (int64_t quad = begin, end = std::min(quads, begin + steps); quad < end; ++quad) {
        SECINFER_UNROLL
        for (int r = 0; r < Dot::kRows; ++r) {
          const V x = V{} + load<uint32_t>(patches + (r * quads + quad) * kDigitQuad);
          SECINFER_UNROLL
          for (int v = 0; v < kVectors; ++v) {
            sums[r][v] = Dot::add(sums[r][v], x, load<V>(panel + (quad * kVectors + v) * sizeof(V)));
          }
        }
      }
      SECINFER_UNROLL
      for (int r = 0; r < Dot::kRows; ++r) {
        SECINFER_UNROLL
        for (int v = 0; v < kVectors; ++v) totals_[r][v] += Dot::total(sums[r][v]);
      }
    }
  }

  SECINFER_INLINE void write(int r, const Remainder<Dot>& remainder, int64_t outputs, uint8_t* out) const {
    uint8_t partial[kDigitPanel];
    uint8_t* to = outputs < kDigitPanel ? partial : out;
    SECINFER_UNROLL
    for (int v = 0; v < kVectors; ++v) store(to + v * kDigitPanel / kVectors, remainder(totals_[r][v]));
    if (outputs < kDigitPanel) std::copy_n(partial, outputs, out);
  }

 private:
  V totals_[Dot::kRows][kVectors] = {};
};

// Takes up to kDigitBlockRows, and scratch for that many patches. Any junk there meets weights of zero, or
// belongs to rows that are not written.
template <class Dot>
void convolve_digits(const DigitConvJob& job, Span rows, int64_t group, uint8_t* patches) {
  static_assert(kDigitBlockRows % Dot::kRows == 0);
  const int64_t channels = job.geometry.out_channels, outputs = channels / job.geometry.groups;
  const int64_t depth = job.quads * kDigitQuad, count = rows.end - rows.begin, steps = Dot::steps(job.prime);
  const Remainder<Dot> remainder(job.prime);
  for (int64_t r = 0; r < count; ++r) copy_patch(job, rows.begin + r, group, patches + r * depth);
  for (int64_t panel = 0; panel < job.panels; ++panel) {
    const uint8_t* weights = job.weights + (group * job.panels + panel) * depth * kDigitPanel;
    uint8_t* out = job.output + rows.begin * channels + group * outputs + panel * kDigitPanel;
    for (int64_t first = 0; first < count; first += Dot::kRows) {
      const DigitTile<Dot> tile(patches + first * depth, weights, job.quads, steps);
      for (int r = 0; r < std::min<int64_t>(Dot::kRows, count - first); ++r) {
        tile.write(r, remainder, outputs - panel * kDigitPanel, out + (first + r) * channels);
      }
    }
  }
}

template <class Dot>
constexpr DigitKernels kDigitKernels{convolve_digits<Dot>, add_digits<sizeof(typename Dot::V)>};

}  // namespace
}  // namespace secinfer
