#if defined(__aarch64__)
#include <arm_neon.h>

#include "isa/kernels.h"

#if defined(__clang__)
SECINFER_BEGIN_TARGET("aes")
#else
SECINFER_BEGIN_TARGET("+crypto")
#endif
#include "kernels/garbling.h"
#include "kernels/keystream.h"
#include "kernels/residues.h"

namespace secinfer {
namespace {

struct Cipher {
  using V = Vector<uint64_t, 16>;

  static SECINFER_INLINE V broadcast(const void* block) { return load<V>(block); }

  // Arm's round adds the key first, where x86's adds it last.
  static SECINFER_INLINE V round(int round, V block, V key) {
    if (round == kAesRounds) return block ^ key;
    const uint8x16_t shifted = vaeseq_u8(uint8x16_t(block), uint8x16_t(key));
    return V(round < kAesRounds - 1 ? vaesmcq_u8(shifted) : shifted);
  }
};

void carryless_dot(const uint64_t* a, const uint64_t* b, int64_t count, uint64_t sum[2]) {
  uint64x2_t total = vdupq_n_u64(0);
  for (int64_t i = 0; i < count; ++i) total ^= vreinterpretq_u64_p128(vmull_p64(a[i], b[i]));
  vst1q_u64(sum, total);
}

}  // namespace

const CryptoKernels kArmCrypto{keystream<Cipher>, encrypt_in_place<HardwareAes<Cipher>>, carryless_dot,
                               run_garbled<HardwareAes<Cipher>>, run_residues<HardwareAes<Cipher>>};

}  // namespace secinfer
SECINFER_END_TARGET
#endif
