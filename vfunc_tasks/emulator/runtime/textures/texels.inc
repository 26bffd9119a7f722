// The values of texels, and their weighted sums, with the precision that an H200 was measured to have.
namespace vfemu {
namespace {

// Weights add up to this, and coordinates have this many steps from one texel to the next.
constexpr int STEPS = 256;

float from_half(unsigned bits) {
  unsigned sign = bits >> 15 << 31, rest = (bits & 0x7fff) << 13;
  if ((bits & 0x7c00) == 0x7c00) return bit_cast<float>(sign | 0x7f800000 | rest);
  return bit_cast<float>(sign | bit_cast<unsigned>(bit_cast<float>(rest) * 0x1p112f));
}

// A channel as a word: a float, or an integer that is extended to 32 bits.
inline unsigned read_channel(const cudaChannelFormatDesc& format, const char* at) {
  if (format.x == 32) return *reinterpret_cast<const uint32_t*>(at);
  bool is_signed = format.f == cudaChannelFormatKindSigned;
  if (format.x == 8) return is_signed ? int8_t(*at) : uint8_t(*at);
  uint16_t bits = *reinterpret_cast<const uint16_t*>(at);
  if (format.f == cudaChannelFormatKindFloat) return bit_cast<unsigned>(from_half(bits));
  return is_signed ? int16_t(bits) : bits;
}

// An integer of so many bits as a float from 0, or from -1, to 1.
inline unsigned normalized(int value, int bits, bool is_signed) {
  return bit_cast<unsigned>(std::max(-1.0f, float(value) / ((1 << (bits - is_signed)) - 1)));
}

// The eight texels around a place, slice by slice and row by row.
struct Corners {
  unsigned read;  // a bit for each that was read. Its weight may still have been rounded to 0.
  int weights[8];
  Channels texels[8];
};

// The sum has 16 bits, also if the texels have 8.
unsigned blend_integers(const Corners& c, int channel, const cudaChannelFormatDesc& format) {
  bool is_signed = format.f == cudaChannelFormatKindSigned;
  int sum = 0;
  for (int i = 0; i < 8; ++i)
    if (c.weights[i]) sum += int(c.texels[i].word[channel]) * c.weights[i];
  if (format.x == 8) sum = is_signed ? sum * 258 + (sum >> 12) * 32 : sum * 257;
  return normalized((sum + STEPS / 2) >> 8, 16, is_signed);
}

inline double power_of_two(int exponent) { return bit_cast<double>(uint64_t(exponent + 1023) << 52); }
// The least `n` for which the value's magnitude is under 2 to the power of `n`.
inline int exponent_of(double value) { return int(bit_cast<uint64_t>(value) >> 52 & 0x7ff) - 1022; }

// Each slice is added in fixed point, with four more bits than its largest texel has. The sum is rounded to
// the texels' own format, with ties away from zero. A float's subnormals count as zero, but not a half's.
unsigned blend_floats(const Corners& c, int channel, const cudaChannelFormatDesc& format) {
  bool is_half = format.x == 16;
  int bits = is_half ? 11 : 24, lowest = is_half ? -13 : -125, exponents[2] = {lowest, lowest};
  double values[8], plain = -0.0;
  for (int i = 0; i < 8; ++i) {
    if (!(c.read >> i & 1)) continue;
    unsigned word = c.texels[i].word[channel];
    plain += values[i] = bit_cast<float>(word & 0x7f800000 ? word : word & 0x80000000);
    if (c.weights[i]) exponents[i / 4] = std::max(exponents[i / 4], exponent_of(values[i]));
  }
  if (plain != plain) return is_half ? 0x7fffe000 : 0x7fffffff;
  if (std::isinf(plain)) return bit_cast<unsigned>(float(plain));
  int top = ((std::max(exponents[0], exponents[1]) + 6) & -4) - 3;  // slices meet at every fourth exponent
  int64_t total = 0;
  for (int slice = 0; slice < 2; ++slice) {
    int64_t sum = 0;
    for (int i = 4 * slice; i < 4 * slice + 4; ++i)
      if (c.weights[i]) sum += int64_t(values[i] * power_of_two(bits + 4 - exponents[slice])) * c.weights[i];
    total += sum * 8 >> std::min(top - exponents[slice], 63);
  }
  if (!total) return plain == 0 ? bit_cast<unsigned>(float(plain)) : 0;
  double size = std::abs(total) * power_of_two(top - bits - 15);
  int last = (is_half ? std::max(exponent_of(size), lowest) : exponent_of(size)) - bits;
  size = int64_t(size * power_of_two(-last) + 0.5) * power_of_two(last);
  return (total < 0 ? 0x80000000 : 0) | (size < 0x1p-126 ? 0 : bit_cast<unsigned>(float(size)));
}

}  // namespace
}  // namespace vfemu
