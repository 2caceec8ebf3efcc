// The built-in filters, for the kernels that build tables.
//
// Each follows _backends/native/coefficients/filters.cpp step by step, in double and with no fused multiply-add. So a
// table has the same bits whether the host or the device builds it.
#pragma once

struct Linear {
  static constexpr int kSupport = 1;
  __device__ static double weigh(double distance) { return 1 - fabs(distance); }
};

// Keys' cubic, whose slope at distance 1 is minus so many quarters.
template <int Quarters>
struct Cubic {
  static constexpr int kSupport = 2;
  __device__ static double weigh(double distance) {
    const double a = Quarters / -4.0, x = fabs(distance);
    const double near = __dmul_rn(__dmul_rn(a + 2, x) - 1, x) - 1, far = a * ((x - 2) * (x - 2));
    return __dmul_rn(x - 1, x < 1 ? near : far);
  }
};

template <int Radius>
struct Lanczos {
  static constexpr int kSupport = Radius;
  __device__ static double weigh(double distance) { return __dmul_rn(sinc(distance), sinc(distance / Radius)); }

  __device__ static double sinc(double x) {
    const int whole = int(x + copysign(0.5, x));
    const double rest = x - whole, angle = __dmul_rn(3.141592653589793, rest), square = __dmul_rn(angle, angle);
    double series = 1;
#pragma unroll
    for (int n = 20; n > 0; n -= 2) series = 1 - __dmul_rn(__dmul_rn(square, 1.0 / (n * (n + 1))), series);
    return whole == 0 ? series : __dmul_rn(whole & 1 ? -series : series, rest / x);
  }
};

struct PillowsBilinear {
  static constexpr int kSupport = 1;
  __device__ static double weigh(double distance) { return fmax(1 - fabs(distance), 0.0); }
};

struct PillowsBicubic {
  static constexpr int kSupport = 2;
  __device__ static double weigh(double distance) {
    const double x = fmin(fabs(distance), 2.0);
    if (x < 1) return __dmul_rn(__dmul_rn(__dmul_rn(1.5, x) - 2.5, x), x) + 1;
    return __dmul_rn(__dmul_rn(__dmul_rn(x - 5, x) + 8, x) - 4, -0.5);
  }
};
