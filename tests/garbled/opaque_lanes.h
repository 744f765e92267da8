// Labels that offer ^, & and ~ and nothing else, and what every kind of gate asks of their lanes.
#pragma once

#include "garbling/gates.h"

namespace secinfer {

struct Secret {};
Secret operator^(Secret a, Secret b);
Secret operator&(Secret a, Secret b);
Secret operator~(Secret a);

template <class Lanes>
struct OpaqueBlocks {
  using V = Secret;
  static constexpr int kVectors = 1;
  using W = Wire<Lanes>;

  static void encrypt(V (&blocks)[kVectors]);
  static V colour(V block);
  static V tweak(uint64_t number, int v);
  static V offset(int plane);
  static V read(int64_t row, int v);
  static void write(int64_t row, int v, V block);
  static W load(int number, int index_row);
  static void store(int number, const W& wire);
};

}  // namespace secinfer
