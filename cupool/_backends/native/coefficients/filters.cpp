// The order of the floating-point operations follows Python's: a weight that lies on a tie rounds by its last bit.
#include "coefficients/filters.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace cupool {
namespace {

constexpr double kPi = 3.141592653589793;

double sinc(double x) { return x == 0 ? 1 : std::sin(kPi * x) / (kPi * x); }

// `x < 1 ? near : far` in a form that becomes vector instructions.
double below_one(double x, double near, double far) {
  const double half = std::copysign(0.5, x - 1);
  return near * (0.5 - half) + far * (0.5 + half);
}

double triangle(double distance) { return 1 - std::abs(distance); }

// The slope at distance 1 is minus so many quarters.
template <int kQuarters>
double keys_cubic(double distance) {
  const double a = kQuarters / -4.0, x = std::abs(distance);
  const double near = ((a + 2) * x - 1) * x - 1, far = a * ((x - 2) * (x - 2));
  return (x - 1) * below_one(x, near, far);
}

// `sinc` from the distance to the nearest root, which makes the roots exact. Its series has the same bits on a GPU.
[[gnu::always_inline]] inline double reduced_sinc(double x) {
  const int whole = int(x + std::copysign(0.5, x));
  const double rest = x - whole, square = (kPi * rest) * (kPi * rest), nudge = 1e-300 * (whole == 0);  // for 0 / 0
  double series = 1;
#pragma GCC unroll 16
  for (int n = 20; n > 0; n -= 2) series = 1 - square * (1.0 / (n * (n + 1))) * series;
  return (1 - 2 * (whole & 1)) * series * ((rest + nudge) / (x + nudge));
}

template <int kRadius>
double lanczos(double distance) {
  return reduced_sinc(distance) * reduced_sinc(distance / kRadius);
}

// `-0.5 < distance && distance <= 0.5` in a form that becomes vector instructions.
double pillows_box(double distance) { return std::copysign(0.5, 0.5 - distance) - std::copysign(0.5, -0.5 - distance); }

double pillows_bilinear(double distance) { return std::max(1 - std::abs(distance), 0.0); }

double pillows_bicubic(double distance) {
  const double x = std::min(std::abs(distance), 2.0);
  const double near = (1.5 * x - 2.5) * x * x + 1, far = (((x - 5) * x + 8) * x - 4) * -0.5;
  return below_one(x, near, far);
}

double pillows_hamming(double distance) {
  const double x = std::abs(distance);
  return x == 0 ? 1 : x < 1 ? sinc(x) * (0.54f + 0.46f * std::cos(x * kPi)) : 0;
}

double pillows_lanczos(double distance) { return std::abs(distance) < 3 ? sinc(distance) * sinc(distance / 3) : 0; }

// Inside the support. One series gives both sines, since sin(3t) = 3 sin(t) - 4 sin(t)^3.
double estimated_lanczos(double distance) {
  const double t = distance * (kPi / 3), square = t * t;
  double sinc = 1;
#pragma GCC unroll 16
  for (int n = 28; n > 0; n -= 2) sinc = 1 - square * (1.0 / (n * (n + 1))) * sinc;
  return sinc * sinc * (1 - 4.0 / 3 * square * sinc * sinc);
}

template <int kPieces>
double magic_kernel(double distance, double divisor, const double (&pieces)[kPieces][3]) {
  const double x = std::abs(distance);
  if (x + 0.5 >= kPieces) return 0;
  const double* piece = pieces[int(x + 0.5)];
  return (piece[0] / divisor * x + piece[1] / divisor) * x + piece[2] / divisor;
}

double pillows_mks2013(double distance) {
  return magic_kernel(distance, 32, {{-56, 0, 34}, {32, -88, 56}, {-4, 20, -25}});
}

double pillows_mks2021(double distance) {
  return magic_kernel(distance, 144,
                      {{-239, 0, 144.25}, {140, -379, 239}, {-24, 113, -130}, {4, -27, 45}, {-0.5, 4.5, -10.125}});
}

template <double (*kFunction)(double)>
void each(double* values, Index count) {
  for (Index i = 0; i < count; i++) values[i] = kFunction(values[i]);
}

constexpr Filter kFilters[] = {
    {"linear", Filter::Kind::kPlain, 1, each<triangle>},
    {"cubic", Filter::Kind::kPlain, 2, each<keys_cubic<2>>},
    {"sharp cubic", Filter::Kind::kPlain, 2, each<keys_cubic<3>>},
    {"lanczos3", Filter::Kind::kPlain, 3, each<lanczos<3>>},
    {"lanczos5", Filter::Kind::kPlain, 5, each<lanczos<5>>},
    {"area", Filter::Kind::kArea, 0.5, nullptr},
    {"nearest", Filter::Kind::kPlain, 0, nullptr},
    {"NEAREST", Filter::Kind::kPillows, 0, nullptr},
    {"BOX", Filter::Kind::kPillows, 0.5, each<pillows_box>},
    {"BILINEAR", Filter::Kind::kPillows, 1, each<pillows_bilinear>},
    {"HAMMING", Filter::Kind::kPillows, 1, each<pillows_hamming>},
    {"BICUBIC", Filter::Kind::kPillows, 2, each<pillows_bicubic>},
    {"LANCZOS", Filter::Kind::kPillows, 3, each<pillows_lanczos>, each<estimated_lanczos>},
    {"MKS2013", Filter::Kind::kPillows, 2.5, each<pillows_mks2013>},
    {"MKS2021", Filter::Kind::kPillows, 4.5, each<pillows_mks2021>},
};

}  // namespace

const Filter* filter_named(const char* name) {
  for (const Filter& filter : kFilters) {
    if (!std::strcmp(filter.name, name)) return &filter;
  }
  return nullptr;
}

}  // namespace cupool
