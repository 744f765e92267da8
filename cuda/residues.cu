// Garbles or evaluates gates on residues with one thread for each element. The gates themselves are the
// CPU's.
#include <platform/device.h>

#include "residues/arguments.h"
#include "residues/program.h"
#include "thread_lane.h"
#include "workspace.h"

namespace secinfer {
namespace {

SECINFER_DEVICE_TABLE LabelFormats kDeviceFormats = tabulate_formats();

struct Word {
  uint16_t bits;

  SECINFER_DEVICE static Word of(uint32_t bits) { return {static_cast<uint16_t>(bits)}; }
  SECINFER_DEVICE Word operator+(Word b) const { return of(bits + b.bits); }
  SECINFER_DEVICE Word operator-(Word b) const { return of(bits - b.bits); }
  SECINFER_DEVICE Word operator*(Word b) const { return of(uint32_t{bits} * b.bits); }
  SECINFER_DEVICE Word operator&(Word b) const { return of(bits & b.bits); }
  SECINFER_DEVICE Word operator^(Word b) const { return of(bits ^ b.bits); }
};

struct Launch {
  ResidueJob job;
  Word* registers;  // [blocks, words, kBlockThreads], so that a warp's accesses adjoin
};

class DigitLane : public ThreadLane {
 public:
  using D = Word;
  using W = Wire<DigitLane>;

  struct Label {
    Word* first;
    SECINFER_DEVICE Word& operator[](int digit) const { return first[digit * kBlockThreads]; }
  };

  SECINFER_DEVICE DigitLane(const Launch& launch, const Aes& aes, int64_t element)
      : ThreadLane(launch.job.layer, aes, element),
        job_(launch.job),
        element_(element),
        registers_{launch.registers + block_index() * job_.words * kBlockThreads + thread_index()} {}

  SECINFER_DEVICE static D all(int word) { return Word::of(word); }
  SECINFER_DEVICE static D high(D a, D b) { return Word::of(uint32_t{a.bits} * b.bits >> 16); }
  SECINFER_DEVICE static D least(D a, D b) { return a.bits < b.bits ? a : b; }
  SECINFER_DEVICE static D same(D a, D b) { return Word::of(a.bits == b.bits ? 0xffff : 0); }

  SECINFER_DEVICE static const LabelFormat& modulus(int prime) { return kDeviceFormats.of[prime]; }
  SECINFER_DEVICE D offset_digit(int prime, int digit) const {
    return {job_.offsets[prime * kLabelDigits + digit]};
  }

  template <class Words>
  SECINFER_DEVICE static void to_words(const W& wire, Words&& words) {
    SECINFER_DEVICE_UNROLL
    for (int i = 0; i < kBlockWords; ++i) words[i] = Word::of(wire.at[0].words[i / 2] >> i % 2 * 16);
  }

  template <class Words>
  SECINFER_DEVICE static W to_wire(const Words& words) {
    W wire;
    SECINFER_DEVICE_UNROLL
    for (int i = 0; i < kBlockWords / 2; ++i)
      wire.at[0].words[i] = words[2 * i].bits | uint32_t{words[2 * i + 1].bits} << 16;
    return wire;
  }

  SECINFER_DEVICE W pick(int64_t row, int64_t stride, D colour, int colours) const {
    return colour.bits > 0 && colour.bits < colours ? W{{read(row + (colour.bits - 1) * stride, 0)}} : W{};
  }

  SECINFER_DEVICE Label label(int word) const { return {&registers_[word]}; }
  SECINFER_DEVICE W wire(int word) const { return to_wire(label(word)); }
  SECINFER_DEVICE void set_wire(int word, const W& wire) const { to_words(wire, label(word)); }

  SECINFER_DEVICE W load(int number, int index_row) const {
    return {{ThreadLane::load(number, index_row).at[0]}};
  }
  SECINFER_DEVICE void store(int number, const W& wire) const { ThreadLane::store(number, {{wire.at[0]}}); }

  template <class Words>
  SECINFER_DEVICE void load_digits(int row, int index_row, int count, Words&& label) const {
    const uint8_t* digits =
        element_ < job_.layer.elements ? digit_source(job_, row, index_row, element_) : nullptr;
    for (int i = 0; i < count; ++i) label[i] = all(digits ? digits[i * job_.residues_in_size] : 0);
  }

  template <class Words>
  SECINFER_DEVICE void store_digits(int row, int count, const Words& label) const {
    const int64_t stride = job_.layer.elements;
    for (int i = 0; element_ < stride && i < count; ++i)
      job_.residues_out[(row + i) * stride + element_] = label[i].bits;
  }

 private:
  const ResidueJob& job_;
  const int64_t element_;
  const Label registers_;
};

template <template <class> class Role>
SECINFER_KERNEL run_residues(const Launch launch) {
  const GateJob& layer = launch.job.layer;
  const Aes aes(load_aes_table(), layer.round_keys);
  for_each_item(layer.tiles * kTableTile, [&](int64_t item) {
    run_residue_gates<Role>(launch.job, DigitLane(launch, aes, layer.first + item));
  });
}

void launch(ResidueJob job, const Tensor& functions, const Tensor& table) {
  check_alignment(job.layer);
  const Device device(table);
  job.gates = device.upload(job.gates, job.length);
  job.functions = device.upload(job.functions, functions.numel());

  const Workspace space(device, job.layer.tiles * kTableTile, job.words * sizeof(Word), sizeof(AesTable));
  device.launch(job.offsets ? run_residues<ResidueGarbler> : run_residues<ResidueEvaluator>, space.grid,
                Launch{job, space.memory<Word>()});
}

}  // namespace

SECINFER_DEVICE_OPS(m) {
  m.impl("residue_gates", TORCH_BOX(&ResidueOp<launch>::run));
}

}  // namespace secinfer
