// Instantiates every gate on residues over secrets that offer arithmetic and nothing else. So this compiles
// only if no digit, label, pad or offset decides a branch or an address, or is divided. The one exception is
// the colour that the evaluator hands to `pick`, which the garbler's lanes lack.
#include <type_traits>

#include "../garbled/opaque_lanes.h"
#include "residues/program.h"

namespace secinfer {

Secret operator+(Secret a, Secret b);
Secret operator-(Secret a, Secret b);
Secret operator*(Secret a, Secret b);

namespace {

template <bool kPicks>
struct OpaqueLanes : OpaqueBlocks<OpaqueLanes<kPicks>> {
  using D = Secret;
  using Label = D*;
  using W = Wire<OpaqueLanes>;

  static D all(int word);
  static D high(D a, D b);
  static D least(D a, D b);
  static D same(D a, D b);
  static const LabelFormat& modulus(int prime);
  static D offset_digit(int prime, int digit);
  static void to_words(const W& wire, D* words);
  static W to_wire(const D* words);
  static W pick(int64_t row, int64_t stride, std::conditional_t<kPicks, D, int> colour, int colours);
  static Label label(int word);
  static W wire(int word);
  static void set_wire(int word, const W& wire);
  static void load_digits(int row, int index_row, int count, Label label);
  static void store_digits(int row, int count, const D* label);
};

}  // namespace

void run_both_sides(const ResidueJob& job) {
  run_residue_gates<ResidueGarbler>(job, OpaqueLanes<false>{});
  run_residue_gates<ResidueEvaluator>(job, OpaqueLanes<true>{});
}

}  // namespace secinfer
