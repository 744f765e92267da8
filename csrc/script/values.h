// A script as secinfer/backends/mpc/script/values.py records it. All of it is public.
#pragma once

#include <algorithm>
#include <cstdint>
#include <tuple>
#include <vector>

#include "jobs.h"

namespace secinfer::script {

using Position = int64_t;  // of a value, after those of its operands

// Names a buffer of rows. A party's route to itself carries its state to later rounds.
struct Route {
  int64_t round, sender, receiver;

  bool operator<(const Route& other) const {
    return std::tie(round, sender, receiver) < std::tie(other.round, other.sender, other.receiver);
  }
};

struct Value {
  Opcode opcode;
  int64_t rows;
  std::vector<Position> operands;
  std::vector<int64_t> constants;

  bool is_message() const { return opcode == Opcode::kRead; }
  Route route() const { return {constants.at(0), constants.at(1), constants.at(2)}; }
  int64_t message_bits() const { return constants.at(3); }

  // A result, or one side of a check. One party makes it in a given round, and no value reads it.
  bool is_end() const { return opcode == Opcode::kStore || opcode == Opcode::kDigest; }
  int64_t round() const { return constants.at(0); }
  int64_t party() const { return constants.at(1); }
  int64_t ring_bits() const { return constants.at(2); }
  Position checked_message() const { return constants.at(2); }

  // Such a value is fetched afresh in each round that uses it.
  bool is_given() const { return opcode == Opcode::kLoad || opcode == Opcode::kRandom || is_message(); }

  // A field of several words names the party that takes it from each.
  std::vector<Position> operands_at(int64_t party) const {
    if (opcode != Opcode::kField) return operands;
    for (size_t at = 1; at < operands.size(); ++at) {
      if (constants.at(2 + at) == party) return {operands[at]};
    }
    return {operands.at(0)};
  }

  // The parties that its constants name from `first` on, with a bit for each.
  int64_t group(size_t first) const {
    int64_t members = 0;
    for (size_t at = first; at < constants.size(); ++at) members |= int64_t{1} << (constants[at] & 31);
    return members;
  }
};

struct Script {
  std::vector<Value> values;
  std::vector<int64_t> groups;  // that share a seed, in the order of their keys
  int64_t parties, word_bits;
};

}  // namespace secinfer::script
