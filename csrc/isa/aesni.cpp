#if defined(__x86_64__)
#include <immintrin.h>

#include "isa/kernels.h"

SECINFER_BEGIN_TARGET("avx2,aes,pclmul")
#include "kernels/garbling.h"
#include "kernels/keystream.h"
#include "kernels/pclmul.h"
#include "kernels/residues.h"

namespace secinfer {
namespace {

struct Cipher {
  using V = Vector<uint64_t, 16>;

  static SECINFER_INLINE V broadcast(const void* block) { return load<V>(block); }

  static SECINFER_INLINE V round(int round, V block, V key) {
    if (round == 0) return block ^ key;
    return V(round < kAesRounds ? _mm_aesenc_si128(__m128i(block), __m128i(key))
                                : _mm_aesenclast_si128(__m128i(block), __m128i(key)));
  }
};

}  // namespace

const CryptoKernels kAesNiCrypto{keystream<Cipher>, encrypt_in_place<HardwareAes<Cipher>>, carryless_dot,
                                 run_garbled<HardwareAes<Cipher>>, run_residues<HardwareAes<Cipher>>};

}  // namespace secinfer
SECINFER_END_TARGET
#endif
