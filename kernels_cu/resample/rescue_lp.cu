// Computes the NaNs among the results of lp pooling again. The guards of map_elements make them where powers have left
// the range of their type.
//
// A thread owns one element of the target, and most only read it. The others sum in double, with each window scaled
// by the magnitude of its largest term's input. Ratios and powers are kept as logarithms, since they may leave the
// range where their product does not.

#include "maxpool/indexed.cuh"

struct WindowWeights {
  const double* of_outputs;  // the taps of a window share one weight
};

// In the backward, the strides of the geometry's indices are those of the forward's input.
template <int Rank, int Spatial>
struct RescueLpParameters {
  IndexedGeometry<Rank, Spatial> geometry;
  WindowWeights weights[Spatial];
  int64 pixels;
  double exponent;
  int takes_magnitudes;
};

__device__ inline bool is_finite_and_not_zero(double x) { return x != 0 && fabs(x) <= 0x1.fffffffffffffp1023; }

// As in map_elements, a square root is NaN at -inf.
__device__ inline double power(double x, double exponent) {
  return fabs(exponent) != 0.5 ? pow(x, exponent) : exponent > 0 ? sqrt(x) : 1 / sqrt(x);
}

// The number unit * 2^shift. The unit carries the sign, and any 0, inf or NaN.
struct Shifted {
  double unit, shift;

  // x / scale, for a positive and finite scale.
  __device__ static Shifted ratio(double x, double scale) {
    if (!is_finite_and_not_zero(x)) return {x, 0};
    int above, below;
    const double mantissas = frexp(fabs(x), &above) / frexp(scale, &below);
    return {x < 0 ? -1.0 : 1.0, log2(mantissas) + (above - below)};
  }

  __device__ Shifted to_the(double exponent) const { return {power(unit, exponent), shift * exponent}; }
  __device__ Shifted operator*(Shifted other) const { return {unit * other.unit, shift + other.shift}; }

  __device__ double times(double factor) const {
    constexpr double kFarOut = 4096;  // This shift takes any double out of range.
    int bits;
    const double mantissa = frexp(factor, &bits), near = fmin(fmax(shift, -kFarOut), kFarOut), whole = rint(near);
    return ldexp(unit * mantissa * exp2(near - whole), bits + int(whole));
  }
};

// A window's sum of powers is scale^p * total. The scale is positive and finite.
struct ScaledSum {
  double scale, total;
};

template <class T, class Index, int Rank, int Spatial, bool IsBackward>
struct LpWindows {
  const RescueLpParameters<Rank, Spatial>& p;
  const T* plane;  // of the forward's input
  Index output[Spatial];

  template <int Axis = 0, class Visit>
  __device__ void each_tap(Index offset, Visit visit) const {
    if constexpr (Axis == Spatial) {
      visit(double(widen(plane[offset])));
    } else {
      const IndexedAxis& axis = p.geometry.spatial[Axis];
      const WindowTable& table = p.geometry.windows[Axis];
      const Span<Index> window = table.window(output[Axis]);
      const Index stride = IsBackward ? axis.index_stride : axis.unpooled_stride;
#pragma unroll 1
      for (Index k = 0; k < window.count; ++k) {
        each_tap<Axis + 1>(offset + (window.first + k * Index(table.dilation.value)) * stride, visit);
      }
    }
  }

  __device__ double weight() const {
    double product = 1;
#pragma unroll
    for (int axis = 0; axis < Spatial; ++axis) product *= p.weights[axis].of_outputs[output[axis]];
    return product;
  }

  __device__ ScaledSum sum() const {
    double scale = 0, total = 0;
    each_tap(0, [&](double x) {
      const bool is_larger_term = scale == 0 || (p.exponent > 0 ? fabs(x) > scale : fabs(x) < scale);
      if (is_larger_term && is_finite_and_not_zero(x)) scale = fabs(x);
      if (x != x) total = x;
    });
    if (total != total) return {1, total};
    if (scale == 0) scale = 1;
    each_tap(0, [&](double x) {
      total += Shifted::ratio(p.takes_magnitudes ? fabs(x) : x, scale).to_the(p.exponent).times(1);
    });
    return {scale, total * weight()};
  }

  // Adds what each window over the input x gives to its gradient.
  template <int Axis = 0>
  __device__ void add_slopes(const T* gradients, const Index (&input)[Spatial], double x, double& slope) {
    if constexpr (Axis == Spatial) {
      const double gradient = widen(*gradients);
      if (gradient == 0) return;
      const auto [scale, total] = sum();
      const Shifted of_window = Shifted::ratio(total, 1).to_the(1 / p.exponent - 1) * Shifted{weight(), 0};
      if (total == 0 || of_window.unit == 0) return;
      slope += (of_window * Shifted::ratio(x, scale).to_the(p.exponent - 1)).times(gradient);
    } else {
      const Span<Index> cover = static_cast<const Span<Index>*>(p.geometry.windows[Axis].covers)[input[Axis]];
      const Index stride = p.geometry.spatial[Axis].pooled_stride;
#pragma unroll 1
      for (output[Axis] = cover.first; output[Axis] < cover.first + cover.count; ++output[Axis]) {
        add_slopes<Axis + 1>(gradients + output[Axis] * stride, input, x, slope);
        if (slope != slope) return;  // An input full of NaNs must not cost every window.
      }
    }
  }
};

// The backward takes no dilation.
template <class T, class Index, int Rank, int Spatial, bool IsBackward>
__global__ void __launch_bounds__(kBlockSize, 2)
    rescue_lp(const T* source, T* target, const T* inputs, const RescueLpParameters<Rank, Spatial> p) {
  Index pixel = thread_number<Index>();
  const Index channel = p.geometry.channels.pooled_size.divmod(pixel);
  if (pixel >= Index(p.pixels)) return;

  Index place[Spatial];
  const IndexedOffsets<Index> offsets = p.geometry.template locate<!IsBackward>(pixel, channel, place);
  T& result = target[IsBackward ? offsets.unpooled : offsets.pooled];
  if (widen(result) == widen(result)) return;
  double careful = 0;
  LpWindows<T, Index, Rank, Spatial, IsBackward> windows{
      p, IsBackward ? inputs + offsets.index : source + offsets.unpooled};
  if constexpr (IsBackward) {
    Index offset = 0;
#pragma unroll
    for (int axis = 0; axis < Spatial; ++axis) offset += place[axis] * Index(p.geometry.spatial[axis].index_stride);
    windows.add_slopes(source + offsets.pooled, place, widen(windows.plane[offset]), careful);
  } else {
#pragma unroll
    for (int axis = 0; axis < Spatial; ++axis) windows.output[axis] = place[axis];
    const auto [scale, total] = windows.sum();
    careful = Shifted::ratio(total, 1).to_the(1 / p.exponent).times(scale);
  }
  round_into(result, Sum<T>(careful));
}
