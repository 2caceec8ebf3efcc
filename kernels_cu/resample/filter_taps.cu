// Builds the two packed tables of a resize on the device, which spares the host a new size's weights.
//
// A thread weighs one output's taps. It follows the steps of the host's tables, in double and with no fused
// multiply-add, so that a call has the same bits whichever of the two built its tables.

#include "common/filters.cuh"
#include "common/geometry.cuh"
#include "resample/packed_taps.cuh"

struct FilterAxis {
  int inputs;
  int outputs;
  int depth;         // groups of each output
  int groups_start;  // in bytes from the start of the tables
  int stops_start;
  double scale;  // see headroom.cuh
};

struct FilterTapsParameters {
  FilterAxis axes[2];
  int antialias, clamps, aligns_corners;  // as in a Resizing
};

template <class Filter>
__global__ void __launch_bounds__(kBlockSize) filter_taps(char* tables, const FilterTapsParameters p) {
  int output = blockIdx.x * kBlockSize + threadIdx.x;
  const bool is_column = output >= p.axes[0].outputs;
  const FilterAxis axis = is_column ? p.axes[1] : p.axes[0];
  if (is_column) output -= p.axes[0].outputs;
  if (output >= axis.outputs) return;

  // Lengths are whole numbers, of which an input has `unit`.
  const double unit = 2.0 * (axis.outputs - p.aligns_corners), step = 2.0 * (axis.inputs - p.aligns_corners);
  const double width = p.antialias ? fmax(step, unit) : unit, radius = Filter::kSupport * width;
  const double centre = output * step + (p.aligns_corners ? 0 : axis.inputs - axis.outputs);
  const int lowest = int(floor((centre - radius) / unit)) + 1, beyond = int(ceil((centre + radius) / unit));
  int first = max(lowest, 0);
  const int stop = min(beyond, axis.inputs);
  const auto weight = [&](int input) {  // With `clamps`, an edge also gets the weights of the taps beyond it.
    const int last = p.clamps && input == axis.inputs - 1 ? beyond - 1 : input;
    double sum = 0;
#pragma unroll 1
    for (int k = p.clamps && input == 0 ? lowest : input; k <= last; ++k)
      sum += Filter::weigh((k * unit - centre) / width);
    return sum;
  };

  double total = 0;
  for (int input = first; input < stop; ++input) total += weight(input);
  // The host's runs start with a tap that counts, and a long sum's blocks are counted from there.
  if (width > unit && weight(first) == 0) ++first;

  reinterpret_cast<int*>(tables + axis.stops_start)[output] = stop;
  for (int depth = 0; depth < axis.depth; ++depth) {
    TapGroup<float> group{first + 3 * depth};
    for (int k = 0; k < 3; ++k) {
      const double value = group.first + k < stop ? weight(group.first + k) : 0;
      group.weight[k] = value == 0 ? 0 : value / total * axis.scale;  // the kernels would take -0 for a weight
    }
    reinterpret_cast<TapGroup<float>*>(tables + axis.groups_start)[depth * axis.outputs + output] = group;
  }
}
