#if defined(__x86_64__)
#include <immintrin.h>

#include "isa/kernels.h"

SECINFER_BEGIN_TARGET("avx512f,aes,vaes,pclmul")
#include "kernels/garbling.h"
#include "kernels/keystream.h"
#include "kernels/pclmul.h"
#include "kernels/residues.h"

namespace secinfer {
namespace {

struct Cipher {
  using V = Vector<uint64_t, 64>;

  static SECINFER_INLINE V broadcast(const void* block) {
    return V(_mm512_maskz_broadcast_i32x4(0xffff, load<__m128i>(block)));
  }

  static SECINFER_INLINE V round(int round, V block, V key) {
    if (round == 0) return block ^ key;
    return V(round < kAesRounds ? _mm512_aesenc_epi128(__m512i(block), __m512i(key))
                                : _mm512_aesenclast_epi128(__m512i(block), __m512i(key)));
  }
};

}  // namespace

const CryptoKernels kVaes512Crypto{keystream<Cipher>, encrypt_in_place<HardwareAes<Cipher>>, carryless_dot,
                                   run_garbled<HardwareAes<Cipher>>, run_residues<HardwareAes<Cipher>>};

}  // namespace secinfer
SECINFER_END_TARGET
#endif
