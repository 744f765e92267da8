// Turns what one party does in one round into a program for the stage kernel.
#pragma once

#include <unordered_map>

#include "script/timetable.h"

namespace secinfer::script {

// Numbers a script's buffers: its arguments by their slots, its routes, its results and its digests.
struct Buffers {
  // As secinfer.ops.script.Buffer.
  struct Entry {
    Route route;
    int64_t kind;
  };

  std::vector<Entry> entries;
  std::map<Route, int64_t> of_route;
  std::map<Position, int64_t> of_result;
  std::map<Turn, std::vector<int64_t>> made_in;

  Buffers(const Script& script, const Timetable& timetable) {
    for (const Value& value : script.values) {
      if (value.opcode != Opcode::kLoad) continue;
      entries.resize(std::max<size_t>(entries.size(), value.constants.at(0) + 1), {{-1, -1, -1}, 0});
    }
    for (const auto& [route, layout] : timetable.layouts) of_route[route] = add(route, layout.rows);
    std::set<Turn> checking;
    for (Position at = 0; at < static_cast<Position>(script.values.size()); ++at) {
      const Value& value = script.values[at];
      if (value.opcode == Opcode::kStore)
        of_result[at] = add({value.round(), value.party(), value.party()}, -value.ring_bits());
      if (value.opcode == Opcode::kDigest && timetable.is_used(at))
        checking.insert({value.party(), value.round()});
    }
    for (const Turn& turn : checking) add({turn.round, turn.party, turn.party}, 0);
  }

 private:
  int64_t add(const Route& route, int64_t kind) {
    entries.push_back({route, kind});
    return made_in[{route.sender, route.round}].emplace_back(static_cast<int64_t>(entries.size()) - 1);
  }
};

class Assembler {
 public:
  std::vector<Instruction> code;
  std::vector<int64_t> inputs;

  Assembler(const Script& script, const Timetable& timetable, const Buffers& buffers, Turn turn)
      : script_(script),
        timetable_(timetable),
        buffers_(buffers),
        party_(turn.party),
        outputs_(buffers.made_in.at(turn)) {
    const std::map<Position, Work> agenda = agenda_for(turn);
    for (const auto& [at, work] : agenda) {
      last_use_[at] = at;
      for (const Position operand : work.operands) last_use_[operand] = at;
    }
    for (const auto& [at, work] : agenda) {
      if (work.due) compute(at, work.operands);
      for (const auto& [buffer, place] : work.exits)
        emit_at(Opcode::kWrite, packed(at, place.rows), output(buffer), place);
      if (last_use_[at] == at) release(at);
    }
    for (Instruction& i : code) {
      if (i.opcode == Opcode::kStore || i.opcode == Opcode::kWrite)
        i.a += static_cast<int32_t>(inputs.size());
    }
  }

 private:
  struct Work {
    bool due = false;
    std::vector<Position> operands;
    std::vector<std::pair<int64_t, Place>> exits;  // where it goes in the buffers of rows
  };

  std::map<Position, Work> agenda_for(Turn turn) const {
    std::map<Position, Work> agenda;
    if (const auto due = timetable_.due.find(turn); due != timetable_.due.end()) {
      for (const Position at : due->second) agenda[at] = {true, value(at).operands_at(party_), {}};
    }
    for (const int64_t buffer : outputs_) {
      const auto& [route, kind] = buffers_.entries[buffer];
      if (kind <= 0) continue;
      for (const auto& [at, place] : timetable_.layouts.at(route).places)
        agenda[value(at).is_message() ? value(at).operands.at(0) : at].exits.emplace_back(buffer, place);
    }
    return agenda;
  }

  void compute(Position at, const std::vector<Position>& operands) {
    const Value& made = value(at);
    const std::vector<int64_t>& constants = made.constants;
    std::vector<int64_t> fields;
    fields.reserve(operands.size());
    for (const Position operand : operands) fields.push_back(fetch(operand));
    if (made.opcode == Opcode::kStore)
      emit(Opcode::kStore, fields.at(0), {output(buffers_.of_result.at(at))});
    if (made.opcode == Opcode::kDigest) {
      const int64_t bits = constants.at(3), draw = constants.at(4);
      emit(Opcode::kDigest, packed(operands.at(0), bits), {key(made.group(5)), bits, draw});
    }
    // A result may overwrite an operand of its own kind, which keeps the registers in cache.
    for (const Position operand : operands) {
      if (last_use_[operand] == at) release(operand);
    }
    if (made.is_end()) return;
    const int64_t target = registers_[at] = allocate(made.rows);
    switch (made.opcode) {
      case Opcode::kCopy:
        return emit(Opcode::kCopy, target, {fields.at(0) + constants.at(0)});
      case Opcode::kClear:
        emit(Opcode::kClear, target, {0, made.rows});
        for (size_t row = 0; row < fields.size(); ++row)
          emit(Opcode::kCopy, target + static_cast<int64_t>(row), {fields[row]});
        return;
      case Opcode::kAffine: {
        const int64_t factor = constants.at(0), offset = constants.at(1);
        return emit(Opcode::kAffine, target, {fields.at(0), 0, factor, factor >> 32, offset, offset >> 32});
      }
      case Opcode::kField:
        return emit(Opcode::kField, target, {fields.at(0), constants.at(0), constants.at(1)});
      default:
        return emit(made.opcode, target, fields);
    }
  }

  int64_t fetch(Position at) {
    if (const auto held = registers_.find(at); held != registers_.end()) return held->second;
    const Value& wanted = value(at);
    const int64_t target = registers_[at] = allocate(wanted.rows);
    if (wanted.opcode == Opcode::kLoad) {
      emit(Opcode::kLoad, target, {input(wanted.constants.at(0))});
    } else if (wanted.opcode == Opcode::kRandom) {
      emit(Opcode::kRandom, target, {key(wanted.group(0)), wanted.rows, at});
    } else {
      const Route route = timetable_.source(at, party_);
      const Place& place = timetable_.layouts.at(route).places.at(at);
      const int64_t read = place.rows == wanted.rows ? target : scratch();
      emit_at(Opcode::kRead, read, input(buffers_.of_route.at(route)), place);
      if (read != target) emit(Opcode::kUnpack, target, {read, place.rows});
    }
    return target;
  }

  // A register that holds just the value's low bits, until the next allocation.
  int64_t packed(Position at, int64_t bits) {
    const int64_t source = fetch(at);
    if (bits == value(at).rows) return source;
    const int64_t target = scratch();
    emit(Opcode::kPack, target, {source, bits});
    return target;
  }

  void emit(Opcode opcode, int64_t target, std::vector<int64_t> fields) {
    fields.resize(6);
    const auto field = [&](int at) { return static_cast<int32_t>(fields[at]); };
    code.push_back(
        {opcode, static_cast<int32_t>(target), field(0), field(1), field(2), field(3), field(4), field(5)});
  }

  void emit_at(Opcode opcode, int64_t target, int64_t buffer, const Place& place) {
    emit(opcode, target, {buffer, place.rows, place.segment_start, place.segment_rows, place.offset});
  }

  // Among the party's keys. A group that it is not in gets one past them, which the stage kernel refuses.
  int64_t key(int64_t group) const {
    int64_t before = 0;
    for (const int64_t members : script_.groups) {
      if (!(members >> party_ & 1)) continue;
      if (members == group) break;
      ++before;
    }
    return before;
  }

  int64_t input(int64_t buffer) {
    if (std::find(inputs.begin(), inputs.end(), buffer) == inputs.end()) inputs.push_back(buffer);
    return std::find(inputs.begin(), inputs.end(), buffer) - inputs.begin();
  }

  int64_t output(int64_t buffer) const {
    return std::find(outputs_.begin(), outputs_.end(), buffer) - outputs_.begin();
  }

  int64_t allocate(int64_t rows) {
    std::vector<int64_t>& free = free_[rows];
    if (free.empty()) return (rows_used_ += rows) - rows;
    const int64_t first = free.back();
    free.pop_back();
    return first;
  }

  void release(Position at) {
    if (const auto held = registers_.extract(at)) free_[value(at).rows].push_back(held.mapped());
  }

  // A word register that is good until the next allocation.
  int64_t scratch() {
    const int64_t first = allocate(script_.word_bits);
    return free_[script_.word_bits].emplace_back(first);
  }

  const Value& value(Position at) const { return script_.values[at]; }

  const Script& script_;
  const Timetable& timetable_;
  const Buffers& buffers_;
  const int64_t party_;
  const std::vector<int64_t>& outputs_;
  std::unordered_map<Position, Position> last_use_;
  std::unordered_map<Position, int64_t> registers_;
  std::map<int64_t, std::vector<int64_t>> free_;  // by their rows
  int64_t rows_used_ = 0;
};

}  // namespace secinfer::script
