#include <atomic>

#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#elif defined(__x86_64__)
#include <cpuid.h>
#endif

#include "isa/kernels.h"

namespace secinfer {
namespace {

#if defined(__x86_64__)
// Older compilers' __builtin_cpu_supports does not know VAES.
bool has_vaes() {
  unsigned eax = 0, ebx = 0, ecx = 0, edx = 0;
  return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_VAES) != 0;
}
#endif

std::vector<InstructionSet> detect() {
  std::vector<InstructionSet> sets{{"portable", kPortableVectors, kPortableCrypto, kPortableDigits}};
#if defined(__x86_64__)
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("aes") ||
      !__builtin_cpu_supports("pclmul")) {
    return sets;
  }
  sets.push_back({"avx2", kAvx2Vectors, kAesNiCrypto, kAvx2Digits});
  if (has_vaes()) sets.push_back({"avx2-vaes", kAvx2Vectors, kVaes256Crypto, kAvx2Digits});
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq")) {
    const DigitKernels& digits = __builtin_cpu_supports("avx512vnni") ? kVnniDigits : kAvx2Digits;
    sets.push_back({"avx512", kAvx512Vectors, kAesNiCrypto, digits});
    if (has_vaes()) sets.push_back({"avx512-vaes", kAvx512Vectors, kVaes512Crypto, digits});
  }
#elif defined(__aarch64__) && defined(__linux__)
  constexpr auto kNeeded = HWCAP_AES | HWCAP_PMULL;
  if ((getauxval(AT_HWCAP) & kNeeded) == kNeeded)
    sets.push_back({"arm-aes", kPortableVectors, kArmCrypto, kPortableDigits});
#elif defined(__aarch64__) && defined(__APPLE__)
  sets.push_back({"arm-aes", kPortableVectors, kArmCrypto, kPortableDigits});
#endif
  return sets;
}

std::atomic<const InstructionSet*>& chosen() {
  static std::atomic<const InstructionSet*> set{&instruction_sets().back()};
  return set;
}

}  // namespace

const std::vector<InstructionSet>& instruction_sets() {
  static const std::vector<InstructionSet> sets = detect();
  return sets;
}

const InstructionSet& instruction_set() {
  return *chosen();
}

void use_instruction_set(int64_t position) {
  chosen() = &instruction_sets().at(position);
}

}  // namespace secinfer
