// Instantiates every gate over labels that offer ^, & and ~ and nothing else. So this compiles only if no
// label, pad or offset decides a branch or an address.
#include "garbling/program.h"

namespace secinfer {

struct Secret {};
Secret operator^(Secret a, Secret b);
Secret operator&(Secret a, Secret b);
Secret operator~(Secret a);

namespace {

struct OpaqueLanes {
  using V = Secret;
  static constexpr int kVectors = 1;
  using W = Wire<OpaqueLanes>;

  static void encrypt(V (&blocks)[kVectors]);
  static V colour(V block);
  static V tweak(uint64_t number, int v);
  static V offset(int plane);
  static V read(int64_t row, int v);
  static void write(int64_t row, int v, V block);
  static W load(int number, int index_row);
  static void store(int number, const W& wire);
  static W public_bit(int index_row, int bit);
  static void load_label(W* label, int planes);
  static void store_label(const W* label, int planes);
};

}  // namespace

void run_both_sides(const GateJob& job) {
  run_gates<Garbler>(job, OpaqueLanes{});
  run_gates<Evaluator>(job, OpaqueLanes{});
}

}  // namespace secinfer
