// The garbler's and the evaluator's side of each gate on residues, for the CPU and for CUDA.
//
// Beyond what garbling/gates.h and digits.h ask, `Lanes` gives
//   modulus(p)                              what moduli.h knows of it
//   offset_digit(p, i)                      of the garbler's offset modulo p
//   to_words(wire, words), to_wire(words)   a block of each element as kBlockWords words, and back
//   pick(row, stride, colour, colours)      the table's row + stride (colour - 1), or zeros for colour 0
// Only the evaluator picks: its colours are the one thing that decides an address, and it may know them.
//
// Every gate but AND is a projection (Ball, Malkin and Rosulek, CCS 2016). The key's label of colour 0 gives
// the result's label as its own hash, with no row. Each other colour has a ciphertext: the result's label,
// packed, under that label's hash.
#pragma once

#include "garbling/gates.h"
#include "residues/digits.h"
#include "residues/job.h"

namespace secinfer {
namespace {

// What both sides do alike.
template <class Lanes>
struct Hashing {
  using D = typename Lanes::D;
  using W = Wire<Lanes>;
  using Fraction = typename Digits<Lanes>::Fraction;

  static SECINFER_INLINE W exclusive_or(W a, const W& b) {
    SECINFER_EACH_VECTOR(v) a.at[v] = a.at[v] ^ b.at[v];
    return a;
  }

  static SECINFER_INLINE D colour_of(const W& wire) {
    D words[kBlockWords];
    Lanes::to_words(wire, words);
    return words[0] & Lanes::all(1);
  }

  // A block that is zero but for one word.
  static SECINFER_INLINE W with_word(int position, D word) {
    D words[kBlockWords] = {};
    words[position] = word;
    return Lanes::to_wire(words);
  }

  // The inner call of garbling/gates.h's hash, on a label whose colour has been set to zero. Its other
  // digits always fit one block, so the hash takes in all of them. The colour goes into the tweak.
  template <class Label>
  static SECINFER_INLINE W absorb(const Lanes& lanes, const Digits<Lanes>& digits, const Label& label) {
    Fraction packed;
    digits.pack(label, packed);
    W inner = Lanes::to_wire(packed);
    lanes.encrypt(inner.at);
    return inner;
  }

  static SECINFER_INLINE W pad(const Lanes& lanes, const W& inner, W outer, uint64_t number, uint64_t block) {
    SECINFER_EACH_VECTOR(v) outer.at[v] = outer.at[v] ^ lanes.tweak(number + (block << kBlockShift), v);
    lanes.encrypt(outer.at);
    return exclusive_or(outer, inner);
  }
};

template <class Lanes>
class ResidueGarbler : public Garbler<Lanes>, Hashing<Lanes> {
  using Common = Hashing<Lanes>;
  using D = typename Lanes::D;
  using W = Wire<Lanes>;
  using Label = typename Lanes::Label;

 public:
  SECINFER_INLINE explicit ResidueGarbler(const Lanes& lanes) : lanes_(lanes) {}

  // A + x D is also (A - c D) + (x + c) D, so adding a constant moves only the label of zero.
  SECINFER_INLINE D shift(int prime, int constant, int digit) const {
    return Lanes::all(prime - constant) * lanes_.offset_digit(prime, digit);
  }

  SECINFER_INLINE void set_key(const W& zero) {
    colours_ = 2;
    first_value_ = Common::colour_of(zero);
    inner_[0] = Common::exclusive_or(zero, offset_where(first_value_));
    SECINFER_EACH_VECTOR(v) inner_[1].at[v] = inner_[0].at[v] ^ lanes_.offset(0);
    for (int colour = 0; colour < 2; ++colour) lanes_.encrypt(inner_[colour].at);
  }

  SECINFER_INLINE void set_key(const LabelFormat& m, Label zero) {
    const Digits<Lanes> digits(m);
    colours_ = m.prime;
    first_value_ = digits.wrap(digits.negate(zero[0]));
    D label[kMostOddDigits];
    for (int i = 0; i < digits.count(); ++i) {
      step_[i] = lanes_.offset_digit(m.prime, i);
      label[i] = digits.reduce(zero[i] + first_value_ * step_[i]);
    }
    for (int colour = 0; colour < colours_; ++colour) {
      inner_[colour] = Common::absorb(lanes_, digits, label);
      for (int i = 1; i < digits.count(); ++i) label[i] = digits.wrap(label[i] + step_[i]);
    }
  }

  SECINFER_INLINE W project(int64_t row, const uint8_t* function) const {
    const W zero = Common::exclusive_or(pad(row, 0, 0), offset_where(look_up(function, 0)));
    for (int colour = 1; colour < colours_; ++colour) {
      const W label = Common::exclusive_or(zero, offset_where(look_up(function, colour)));
      write(row + colour - 1, Common::exclusive_or(label, pad(row, colour, 0)));
    }
    return zero;
  }

  // The result's label is its label of zero plus (scale f(key) + shift) times a step.
  //
  // Both half gates mask the factor `y` with the colour of its own label of zero. That tells the evaluator
  // nothing but the colour of the label that it holds. The evaluator's half steps by the other factor's
  // label of zero, which cancels when the evaluator adds its colour times that factor's true label.
  SECINFER_INLINE void project(ResidueKind kind, int64_t row, const uint8_t* function, const LabelFormat& m,
                               Label x, Label y, Label zero) {
    const Digits<Lanes> digits(m);
    D scale = Lanes::all(1), shift = Lanes::all(0);
    if (kind == ResidueKind::kGarblerHalf) scale = digits.negate(y[0]);
    if (kind == ResidueKind::kEvaluatorHalf) scale = digits.negate(scale), shift = digits.negate(y[0]);

    typename Common::Fraction fraction;
    for (int block = 0; block < 2; ++block)
      Lanes::to_words(pad(row, 0, block), fraction + block * kBlockWords);
    digits.unpack(fraction, Lanes::all(0), zero);
    const D back = digits.negate(digits.reduce(scale * look_up(function, 0) + shift));
    for (int i = 0; i < digits.count(); ++i) {
      step_[i] = kind == ResidueKind::kEvaluatorHalf ? x[i] : lanes_.offset_digit(m.prime, i);
      zero[i] = digits.reduce(zero[i] + back * step_[i]);
    }

    for (int colour = 1; colour < colours_; ++colour) {
      const D value = digits.reduce(scale * look_up(function, colour) + shift);
      D label[kMostOddDigits];
      for (int i = 0; i < digits.count(); ++i) label[i] = digits.reduce(zero[i] + value * step_[i]);
      digits.pack(label, fraction);
      for (int block = 0; block < m.rows; ++block) {
        const W packed = Lanes::to_wire(fraction + block * kBlockWords);
        write(row + (colour - 1) * m.rows + block, Common::exclusive_or(packed, pad(row, colour, block)));
      }
    }
  }

 private:
  SECINFER_INLINE W pad(int64_t row, uint64_t colour, int block) const {
    return Common::pad(lanes_, inner_[colour], inner_[colour], row + (colour << kColourShift), block);
  }

  // The function of the value that has this colour. That value is secret, so every entry is read.
  SECINFER_INLINE D look_up(const uint8_t* function, int colour) const {
    const D sum = first_value_ + Lanes::all(colour);
    D found = Lanes::all(0), distance = Lanes::least(sum, sum - Lanes::all(colours_));
    for (int value = 0; value < colours_; ++value, distance = distance - Lanes::all(1)) {
      found = found ^ (Lanes::same(distance, Lanes::all(0)) & Lanes::all(function[value]));
    }
    return found;
  }

  SECINFER_INLINE W offset_where(D bit) const {
    W wire = Common::with_word(0, bit);
    SECINFER_EACH_VECTOR(v) wire.at[v] = Lanes::colour(wire.at[v]) & lanes_.offset(0);
    return wire;
  }

  SECINFER_INLINE void write(int64_t row, const W& blocks) const {
    SECINFER_EACH_VECTOR(v) lanes_.write(row, v, blocks.at[v]);
  }

  const Lanes& lanes_;
  int colours_ = 0;
  D first_value_{};  // of the key's label of colour 0
  W inner_[kModuli];
  D step_[kMostOddDigits];
};

template <class Lanes>
class ResidueEvaluator : public Evaluator<Lanes>, Hashing<Lanes> {
  using Common = Hashing<Lanes>;
  using D = typename Lanes::D;
  using W = Wire<Lanes>;
  using Label = typename Lanes::Label;

 public:
  SECINFER_INLINE explicit ResidueEvaluator(const Lanes& lanes) : lanes_(lanes) {}

  // The evaluator gets no label for a constant.
  SECINFER_INLINE D shift(int /*prime*/, int /*constant*/, int /*digit*/) const { return Lanes::all(0); }

  SECINFER_INLINE void set_key(W wire) {
    const D colour = Common::colour_of(wire);
    lanes_.encrypt(wire.at);
    keep(2, colour, wire);
  }

  SECINFER_INLINE void set_key(const LabelFormat& m, Label label) {
    const D colour = label[0];
    label[0] = Lanes::all(0);
    keep(m.prime, colour, Common::absorb(lanes_, Digits<Lanes>(m), label));
    label[0] = colour;
  }

  SECINFER_INLINE W project(int64_t row, const uint8_t* /*function*/) const { return open(row, 1, 0); }

  SECINFER_INLINE void project(ResidueKind kind, int64_t row, const uint8_t* /*function*/,
                               const LabelFormat& m, Label x, Label y, Label result) const {
    const Digits<Lanes> digits(m);
    typename Common::Fraction fraction;
    for (int block = 0; block < 2; ++block) {
      Lanes::to_words(open(row, m.rows, block), fraction + block * kBlockWords);
    }
    digits.unpack(fraction, Lanes::same(colour_, Lanes::all(0)) ^ Lanes::all(0xffff), result);
    if (kind != ResidueKind::kEvaluatorHalf) return;
    const D masked = y[0];
    for (int i = 0; i < digits.count(); ++i) result[i] = digits.reduce(result[i] + masked * x[i]);
  }

 private:
  SECINFER_INLINE void keep(int colours, D colour, const W& inner) {
    colours_ = colours;
    colour_ = colour;
    inner_ = inner;
    coloured_ = Common::exclusive_or(inner, Common::with_word((64 + kColourShift) / 16, colour));
  }

  SECINFER_INLINE W open(int64_t row, int rows, int block) const {
    const W pad = Common::pad(lanes_, inner_, coloured_, row, block);
    return block < rows ? Common::exclusive_or(pad, lanes_.pick(row + block, rows, colour_, colours_)) : pad;
  }

  const Lanes& lanes_;
  int colours_ = 0;
  D colour_{};
  W inner_{}, coloured_{};
};

}  // namespace
}  // namespace secinfer
