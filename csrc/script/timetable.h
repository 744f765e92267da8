// Decides in which round each party computes each value of a script, and lays out the buffers.
//
// Messages leave as early as they can, and all else is computed as late as it can be, so that little is
// carried from one round to the next. What no result depends on is dropped, messages included.
#pragma once

#include <map>
#include <set>

#include "script/values.h"

namespace secinfer::script {

// Where a value lies in a buffer, as READ and WRITE take it.
struct Place {
  int64_t rows, segment_start, segment_rows, offset;
};

struct Layout {
  int64_t rows = 0;
  std::map<Position, Place> places;
};

struct Turn {
  int64_t party, round;

  bool operator<(const Turn& other) const {
    return std::tie(party, round) < std::tie(other.party, other.round);
  }
};

class Timetable {
 public:
  std::map<Turn, std::vector<Position>> due;  // the values that are computed in each, in order
  std::map<Route, Layout> layouts;

  explicit Timetable(const Script& script)
      : values_(script.values), uses_(script.parties, std::vector<Rounds>(script.values.size())) {
    find_uses();
    for (int64_t party = 0; party < script.parties; ++party) assign_rounds(party);
    for (auto& [route, cargo] : carried_) layouts[route] = lay_out(cargo);
  }

  bool is_used(Position at) const {
    return std::any_of(uses_.begin(), uses_.end(), [&](const auto& uses) { return !uses[at].empty(); });
  }

  // Where the party reads a message, or a value that it computed in an earlier round.
  Route source(Position at, int64_t party) const {
    return values_[at].is_message() ? values_[at].route() : Route{*uses_[party][at].begin(), party, party};
  }

 private:
  using Rounds = std::set<int64_t>;
  // For each round, the values that it is the first to read, and their rows.
  using Cargo = std::map<int64_t, std::map<Position, int64_t>>;

  Position size() const { return static_cast<Position>(values_.size()); }

  void find_uses() {
    const std::vector<bool> needed = needed_values();
    for (Position at = size() - 1; at >= 0; --at) {
      const Value& value = values_[at];
      if (value.is_end() && needed[at]) uses_.at(value.party())[at] = {value.round()};
      if (!is_used(at)) continue;
      if (value.is_message()) {
        const Route route = value.route();
        const Rounds& reading = uses_.at(route.receiver)[at];
        uses_.at(route.sender)[value.operands.at(0)].insert(route.round);
        carried_[route][reading.empty() ? route.round : *reading.begin()][at] = value.message_bits();
        continue;
      }
      for (int64_t party = 0; party < static_cast<int64_t>(uses_.size()); ++party) {
        for (const int64_t round : uses_[party][at]) {
          if (!computes(at, party, round)) break;
          for (const Position operand : value.operands_at(party)) uses_[party][operand].insert(round);
        }
      }
    }
  }

  // The results, all that they depend on, the checks of those messages, all that these depend on, and so on.
  std::vector<bool> needed_values() const {
    std::vector<std::vector<Position>> checks(values_.size());
    std::vector<Position> pending;
    for (Position at = 0; at < size(); ++at) {
      if (values_[at].opcode == Opcode::kStore) pending.push_back(at);
      if (values_[at].opcode == Opcode::kDigest) checks.at(values_[at].checked_message()).push_back(at);
    }
    std::vector<bool> needed(values_.size());
    while (!pending.empty()) {
      const Position at = pending.back();
      pending.pop_back();
      if (needed[at]) continue;
      needed[at] = true;
      pending.insert(pending.end(), values_[at].operands.begin(), values_[at].operands.end());
      pending.insert(pending.end(), checks[at].begin(), checks[at].end());
    }
    return needed;
  }

  // Whether a round that uses a value computes it. A plane is cheaper to carry than its word.
  bool computes(Position at, int64_t party, int64_t round) const {
    const Value& value = values_[at];
    return !value.is_given() && (value.opcode == Opcode::kSpread || round == *uses_[party][at].begin());
  }

  void assign_rounds(int64_t party) {
    std::vector<Rounds>& uses = uses_[party];
    for (Position at = 0; at < size(); ++at) {
      if (values_[at].opcode != Opcode::kCopy || uses[at].empty()) continue;
      // Split a transposed word at once, so that each later round reads only its own planes.
      Rounds& whole = uses[values_[at].operands.at(0)];
      whole = {*whole.begin()};
      uses[at].insert(*whole.begin());
    }
    for (Position at = 0; at < size(); ++at) {
      if (values_[at].is_given()) continue;
      for (const int64_t round : uses[at]) {
        if (!computes(at, party, round)) {
          carried_[source(at, party)][round][at] = values_[at].rows;
          break;
        }
        due[{party, round}].push_back(at);
      }
    }
  }

  // What one round reads forms a segment, so the kernel reads it as one stream.
  static Layout lay_out(const Cargo& cargo) {
    Layout layout;
    for (const auto& [round, segment] : cargo) {
      int64_t total = 0, offset = 0;
      for (const auto& [at, rows] : segment) total += rows;
      for (const auto& [at, rows] : segment) {
        layout.places[at] = {rows, layout.rows, total, offset};
        offset += rows;
      }
      layout.rows += total;
    }
    return layout;
  }

  const std::vector<Value>& values_;
  std::vector<std::vector<Rounds>> uses_;  // for each party and value, the rounds that use it
  std::map<Route, Cargo> carried_;
};

}  // namespace secinfer::script
