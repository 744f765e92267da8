// The garbler's and the evaluator's side of each gate, for the CPU and for CUDA.
//
// `Lanes` runs a few elements side by side. It gives `V`, a vector of blocks with ^, & and ~ alone, so that
// no label can decide a branch or an address; `kVectors`, how many of them make a wire; and
//   encrypt(wire)      AES under the circuit's key, in place
//   colour(block)      all ones in each block whose lowest bit is set
//   tweak(number, v)   the element's position, then `number`, as 8 little-endian bytes each
//   offset(plane)      one bit plane of the garbler's offset
//   read(row, v), write(row, v, block)   the table
//
// The wire for x has the label A + x D, digit by digit. The Boolean offset is D modulo 2, so the lowest
// plane of an arithmetic label is already a Boolean label of the lowest bit of x.
#pragma once

#include "garbling/job.h"

namespace secinfer {
namespace {

template <class Lanes>
struct Wire {
  typename Lanes::V at[Lanes::kVectors];
};

// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is the name of a new variable
#define SECINFER_EACH_VECTOR(v) SECINFER_UNROLL for (int v = 0; v < Lanes::kVectors; ++v)

template <class V>
SECINFER_INLINE V select(V mask, V if_set, V if_clear) {
  return (mask & if_set) ^ (~mask & if_clear);
}

// One bit plane of a sum or a difference of digits.
template <bool kSubtract, class V>
SECINFER_INLINE V add_plane(V a, V b, V& carry) {
  const V differ = a ^ b, sum = differ ^ carry;
  carry = kSubtract ? select(differ, b, carry) : select(differ, carry, b);
  return sum;
}

// H(x, t) = AES(AES(x) ^ t) ^ AES(x), which is tweakable circular correlation robust (Guo, Katz, Wang and
// Yu, ePrint 2019/074). The inner call serves every tweak.
template <class Lanes>
class Hash {
 public:
  SECINFER_INLINE Hash(const Lanes& lanes, const Wire<Lanes>& x) : lanes_(lanes), inner_(x) {
    lanes.encrypt(inner_.at);
  }

  SECINFER_INLINE Wire<Lanes> operator()(uint64_t number) const {
    Wire<Lanes> pad;
    SECINFER_EACH_VECTOR(v) pad.at[v] = inner_.at[v] ^ lanes_.tweak(number, v);
    lanes_.encrypt(pad.at);
    SECINFER_EACH_VECTOR(v) pad.at[v] = pad.at[v] ^ inner_.at[v];
    return pad;
  }

 private:
  const Lanes& lanes_;
  Wire<Lanes> inner_;
};

// Both sides have the same gates. The garbler's wires hold the labels of zero, and the evaluator's those of
// the true values. Row r of the table is padded under tweak number r alone.
//
// `conjoin` is the two half gates (Zahur, Rosulek and Evans, Eurocrypt 2015), in two rows.
//
// `accumulate` adds a bit to a label of `planes` planes, or subtracts it, in planes - 1 rows. It is one step
// of ABLE's row-reduced composition and decomposition (its Figure 3): the bit's Boolean label becomes the
// lowest plane of an arithmetic label, whose other planes are the pads themselves for colour 0, and the
// pads XOR the rows for colour 1.
template <class Lanes>
struct Garbler {
  using V = typename Lanes::V;
  using W = Wire<Lanes>;

  // The evaluator's label of a public bit is all zeros, whichever bit it is.
  static SECINFER_INLINE V constant(const Lanes& lanes, V mask) { return mask & lanes.offset(0); }

  static SECINFER_INLINE V invert(const Lanes& lanes, V a) { return a ^ lanes.offset(0); }

  static SECINFER_INLINE W conjoin(const Lanes& lanes, int64_t row, const W& a, const W& b) {
    const W a0 = Hash(lanes, a)(row), a1 = Hash(lanes, other(lanes, a))(row);
    const W b0 = Hash(lanes, b)(row + 1), b1 = Hash(lanes, other(lanes, b))(row + 1);
    W both;
    SECINFER_EACH_VECTOR(v) {
      // The evaluator sees b under this mask in any case: it is b's own colour.
      const V mask = Lanes::colour(b.at[v]);
      const V garblers = a0.at[v] ^ a1.at[v] ^ (mask & lanes.offset(0));
      lanes.write(row, v, garblers);
      lanes.write(row + 1, v, b0.at[v] ^ b1.at[v] ^ a.at[v]);
      both.at[v] = a0.at[v] ^ (Lanes::colour(a.at[v]) & garblers) ^ select(mask, b1.at[v], b0.at[v]);
    }
    return both;
  }

  template <bool kSubtract>
  static SECINFER_INLINE void accumulate(const Lanes& lanes, int64_t row, const W& bit, W* label,
                                         int planes) {
    // Where colour 0 means one, the step to colour 1 is -D: the complement of D, with the carry in flipped.
    W flipped, first, step_carry, carry{};
    SECINFER_EACH_VECTOR(v) {
      flipped.at[v] = Lanes::colour(bit.at[v]);
      first.at[v] = bit.at[v] ^ (flipped.at[v] & lanes.offset(0));
      step_carry.at[v] = (bit.at[v] & lanes.offset(0)) ^ flipped.at[v];
      label[0].at[v] = add_plane<kSubtract>(label[0].at[v], bit.at[v], carry.at[v]);
    }
    const Hash hash0(lanes, first), hash1(lanes, other(lanes, first));
    for (int plane = 1; plane < planes; ++plane, ++row) {
      const W pad0 = hash0(row), pad1 = hash1(row);
      const V step = lanes.offset(plane);
      SECINFER_EACH_VECTOR(v) {
        const V second = add_plane<false>(pad0.at[v], step ^ flipped.at[v], step_carry.at[v]);
        lanes.write(row, v, second ^ pad1.at[v]);
        const V zero = select(flipped.at[v], second, pad0.at[v]);
        label[plane].at[v] = add_plane<kSubtract>(label[plane].at[v], zero, carry.at[v]);
      }
    }
  }

 private:
  static SECINFER_INLINE W other(const Lanes& lanes, W wire) {
    SECINFER_EACH_VECTOR(v) wire.at[v] = invert(lanes, wire.at[v]);
    return wire;
  }
};

template <class Lanes>
struct Evaluator {
  using V = typename Lanes::V;
  using W = Wire<Lanes>;

  static SECINFER_INLINE V constant(const Lanes& /*lanes*/, V /*mask*/) { return V{}; }

  static SECINFER_INLINE V invert(const Lanes& /*lanes*/, V a) { return a; }

  static SECINFER_INLINE W conjoin(const Lanes& lanes, int64_t row, const W& a, const W& b) {
    const W pad_a = Hash(lanes, a)(row), pad_b = Hash(lanes, b)(row + 1);
    W both;
    SECINFER_EACH_VECTOR(v) {
      both.at[v] = pad_a.at[v] ^ (Lanes::colour(a.at[v]) & lanes.read(row, v)) ^ pad_b.at[v] ^
                   (Lanes::colour(b.at[v]) & (lanes.read(row + 1, v) ^ a.at[v]));
    }
    return both;
  }

  template <bool kSubtract>
  static SECINFER_INLINE void accumulate(const Lanes& lanes, int64_t row, const W& bit, W* label,
                                         int planes) {
    W colour, carry{};
    SECINFER_EACH_VECTOR(v) {
      colour.at[v] = Lanes::colour(bit.at[v]);
      label[0].at[v] = add_plane<kSubtract>(label[0].at[v], bit.at[v], carry.at[v]);
    }
    const Hash hash(lanes, bit);
    for (int plane = 1; plane < planes; ++plane, ++row) {
      const W pad = hash(row);
      SECINFER_EACH_VECTOR(v) {
        const V term = pad.at[v] ^ (colour.at[v] & lanes.read(row, v));
        label[plane].at[v] = add_plane<kSubtract>(label[plane].at[v], term, carry.at[v]);
      }
    }
  }
};

}  // namespace
}  // namespace secinfer
