#include "resample/exact_means.h"

#include <numeric>

namespace cupool {

Divisors::Divisors(const Taps& taps) : values(taps.out_size, 1) {
  double weight = 0, divisor = 1;
  for (Index i = 0; i < taps.out_size; i++) {
    if (taps.count[i] == 0) continue;
    if (taps.weight(i, 0) != weight) {
      divisor = divisor_of(weight = taps.weight(i, 0));
      largest = std::max(largest, std::abs(divisor));
      multiple = largest > INT16_MAX ? 0 : std::lcm(Index(multiple), Index(divisor));
      if (multiple > INT16_MAX) multiple = 0;
      are_positive &= divisor > 0;
      are_exact &= 1 / divisor == weight;
      are_odd &= std::fmod(divisor, 2) != 0;
      are_powers_of_two &= std::abs(divisor) == std::ldexp(1, std::ilogb(divisor));
    }
    values[i] = float(divisor);
    gain = std::max(gain, taps.count[i] * std::abs(weight));
  }
}

void store_totals(const Kernels& kernels, const Geometry& geometry, bool are_exact_means, const double* totals,
                  TargetPiece piece, char* spare, char* other_spare) {
  const Index length = piece.columns * piece.channels, bytes = geometry.target_bytes;
  const Type type = geometry.target_type;
  const bool is_direct = is_dense(piece.spacing, piece.columns, piece.channels, bytes);
  const char* line = reinterpret_cast<const char*>(totals);
  if (type != kFloat64) {
    char* converted = is_direct ? piece.corner : other_spare;
    char* floats = type == kFloat32 ? converted : spare;
    if (are_exact_means) {
      kernels.round_means(totals, length, geometry.source_type == kFloat64, reinterpret_cast<float*>(floats));
    } else {
      kernels.floats.round_totals(totals, length, floats);
    }
    if (type != kFloat32) scale_line(kernels.typed[type].sum_lines_to, type, floats, converted, length, 1);
    if (is_direct) return;
    line = converted;
  }
  copy_piece(line, dense_spacing(piece.channels, bytes), piece.corner, piece.spacing, piece.columns, piece.channels,
             bytes);
}

}  // namespace cupool
