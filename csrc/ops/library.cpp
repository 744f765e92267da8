// The schemas of torch.ops.secinfer. Their wrappers in secinfer/ops say what each does.
#include "ops/tensors.h"

namespace secinfer {
namespace {

std::string instruction_set_names() {
  std::string names;
  for (const InstructionSet& set : instruction_sets()) names += set.name + " ";
  return names;
}

}  // namespace

STABLE_TORCH_LIBRARY(secinfer, m) {
  m.def("conv(Tensor input, Tensor weights, Tensor? bias, int[] geometry) -> Tensor");
  m.def("narrow_conv(Tensor input, Tensor weights, Tensor? bias, int[] geometry) -> Tensor");
  m.def(
      "winograd(Tensor input, Tensor weights, Tensor? bias, int[] geometry, int kind, bool narrow) -> "
      "Tensor");
  m.def(
      "rescale(Tensor input, Tensor? rounding, Tensor? blurring, int shift, int kept, int blur, bool "
      "rectify, "
      "bool wide, Tensor(a!) out_of_range) -> Tensor");
  m.def("gather(Tensor input, Tensor index) -> Tensor");
  m.def("expand_key(Tensor key) -> Tensor");
  m.def("keystream(Tensor round_keys, int nonce, int size) -> Tensor");
  m.def("digest(Tensor words, Tensor round_keys, int nonce) -> Tensor");
  m.def(
      "stage(Tensor program, Tensor[] inputs, Tensor round_keys, int nonce, int elements, int word_bits, "
      "int[] outputs) -> Tensor[]");
  m.def("transform(Tensor x, int[] primes, bool inverse) -> Tensor");
  m.def("multiply_accumulate(Tensor x, Tensor weights, Tensor positions, int[] primes) -> Tensor");
  m.def("multiply_add(Tensor x, Tensor y, Tensor z, int[] moduli) -> Tensor");
  m.def("to_residues(Tensor integers, int[] moduli) -> Tensor");
  m.def("small_noise(Tensor random, bool ternary) -> Tensor");
  m.def("switch_down(Tensor x, int[] primes, int bits) -> Tensor");
  m.def("switch_up(Tensor packed, int[] primes, int bits, int count) -> Tensor");
  m.def("instruction_sets() -> str");
  m.def("use_instruction_set(int position) -> ()");
}

STABLE_TORCH_LIBRARY_IMPL(secinfer, CompositeExplicitAutograd, m) {
  m.impl("instruction_sets", TORCH_BOX(&instruction_set_names));
  m.impl("use_instruction_set", TORCH_BOX(&use_instruction_set));
}

}  // namespace secinfer
