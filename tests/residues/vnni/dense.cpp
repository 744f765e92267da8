// A dense layer through the VNNI kernel, for ctypes to call.
#include "isa/vnni.cpp"

extern "C" void dense(const uint8_t* input, const uint8_t* weights, uint8_t* output, int rows, int depth,
                      int outputs, int prime) {
  using namespace secinfer;
  const int quads = (depth + kDigitQuad - 1) / kDigitQuad, panels = (outputs + kDigitPanel - 1) / kDigitPanel;
  const Geometry geometry{1, 1, depth, 1, 1, outputs, 1, 1, 1, 1, 0, 0, 1, 1, 1};
  std::vector<uint8_t> patches(kDigitBlockRows * quads * kDigitQuad, 0xff);
  kVnniDigits.convolve({geometry, prime, input, weights, output, panels, quads}, {0, rows}, 0,
                       patches.data());
}
