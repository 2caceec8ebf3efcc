// Builds the two packed tables of an antialiased resize on the device, which spares the host a new size's weights.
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
};

template <class Filter>
__global__ void __launch_bounds__(kBlockSize) filter_taps(char* tables, const FilterTapsParameters p) {
  int output = blockIdx.x * kBlockSize + threadIdx.x;
  const bool is_column = output >= p.axes[0].outputs;
  const FilterAxis axis = is_column ? p.axes[1] : p.axes[0];
  if (is_column) output -= p.axes[0].outputs;
  if (output >= axis.outputs) return;

  // Lengths are whole numbers, of which an input has `unit`.
  const double unit = 2.0 * axis.outputs, width = 2.0 * max(axis.inputs, axis.outputs);
  const double centre = (2.0 * output + 1) * axis.inputs - axis.outputs, radius = Filter::kSupport * width;
  int first = max(int(floor((centre - radius) / unit)) + 1, 0);
  const int stop = min(int(ceil((centre + radius) / unit)), axis.inputs);
  const auto weight = [&](int input) { return Filter::weigh((input * unit - centre) / width); };

  double total = 0;
  for (int input = first; input < stop; ++input) total += weight(input);
  // The host's runs start with a tap that counts, and a long sum's blocks are counted from there.
  if (axis.inputs > axis.outputs && weight(first) == 0) ++first;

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
