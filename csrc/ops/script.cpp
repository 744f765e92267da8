// Compiles a script to every party's stages. secinfer/ops/script.py describes the tensors.
#include "ops/tensors.h"
#include "script/assembler.h"

namespace secinfer {
namespace {

constexpr int64_t kMostParties = 8;

// Hands out a tensor's numbers in turn.
class Numbers {
 public:
  explicit Numbers(const Tensor& tensor) {
    check_dense(tensor, ScalarType::Long, "a script's table");
    next_ = static_cast<const int64_t*>(tensor.data_ptr());
    end_ = next_ + tensor.numel();
  }

  std::vector<int64_t> take(int64_t count) {
    STD_TORCH_CHECK(count >= 0 && count <= end_ - next_, "a script's tables must match");
    next_ += count;
    return {next_ - count, next_};
  }

 private:
  const int64_t *next_, *end_;
};

std::vector<script::Value> read_values(const Tensor& columns, Numbers operands, Numbers constants,
                                       int64_t word_bits) {
  const int64_t count = columns.numel() / 4;
  Numbers table(columns);
  const std::vector<int64_t> opcodes = table.take(count), are_words = table.take(count),
                             operand_counts = table.take(count), constant_counts = table.take(count);
  std::vector<script::Value> values;
  values.reserve(count);
  for (int64_t at = 0; at < count; ++at) {
    values.push_back({static_cast<Opcode>(opcodes[at]), are_words[at] ? word_bits : 1,
                      operands.take(operand_counts[at]), constants.take(constant_counts[at])});
    for (const int64_t operand : values.back().operands)
      STD_TORCH_CHECK(operand >= 0 && operand < at, "a value must come after its operands");
  }
  return values;
}

// With a row for each item.
template <class Item>
Tensor as_tensor(const std::vector<Item>& items, ScalarType type, int64_t field_bytes) {
  Tensor tensor = allocate({static_cast<int64_t>(items.size()), int64_t{sizeof(Item)} / field_bytes}, type);
  std::copy(items.begin(), items.end(), static_cast<Item*>(tensor.data_ptr()));
  return tensor;
}

std::vector<Tensor> compile_script(const Tensor& values, const Tensor& operands, const Tensor& constants,
                                   const std::vector<int64_t>& groups, int64_t parties, int64_t word_bits) {
  STD_TORCH_CHECK(parties > 0 && parties <= kMostParties, "a script must have a few parties");
  const script::Script script{read_values(values, Numbers(operands), Numbers(constants), word_bits), groups,
                              parties, word_bits};
  const script::Timetable timetable(script);
  const script::Buffers buffers(script, timetable);
  std::vector<uint8_t> used(script.values.size());
  for (size_t at = 0; at < used.size(); ++at) used[at] = timetable.is_used(static_cast<int64_t>(at));

  std::vector<Tensor> made{as_tensor(used, ScalarType::Bool, 1),
                           as_tensor(buffers.entries, ScalarType::Long, sizeof(int64_t))};
  for (const auto& [turn, outputs] : buffers.made_in) {
    const script::Assembler stage(script, timetable, buffers, turn);
    made.push_back(as_tensor(stage.code, ScalarType::Int, sizeof(int32_t)));
    made.push_back(as_tensor(stage.inputs, ScalarType::Long, sizeof(int64_t)));
  }
  return made;
}

}  // namespace

STABLE_TORCH_LIBRARY_FRAGMENT(secinfer, m) {
  m.def(
      "compile_script(Tensor values, Tensor operands, Tensor constants, int[] groups, int parties, "
      "int word_bits) -> Tensor[]");
}

STABLE_TORCH_LIBRARY_IMPL(secinfer, CPU, m) {
  m.impl("compile_script", TORCH_BOX(&compile_script));
}

}  // namespace secinfer
