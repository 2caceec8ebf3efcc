// Builds the words of a RaggedTaps, which spares the host a large batch's weights and their upload.
//
// A block owns a table, and a thread an output. The steps are those of the extension's `StretchTable`, and so are the
// bits of the weights.
#include "common/filters.cuh"
#include "ragged/images.cuh"

// In a list, a stretch starts at 0, and its step is the ratio of its sizes.
struct Stretch {
  int origin, in_size, out_size, skipped;
};

struct ImageTapsParameters {
  int64 stretches;  // the place of those of each stack's rows and columns
  int antialias;
};

template <class Filter, bool kIntegers>
__global__ void __launch_bounds__(kBlockSize) image_taps(uint8* scratch, const ImageTapsParameters parameters) {
  const Tables tables{scratch};
  const Stretch stretch = tables.at<Stretch>(parameters.stretches)[blockIdx.x];
  const ImageStack& stack = tables.at<ImageStack>(0)[blockIdx.x / 2];
  const ImageAxis& axis = blockIdx.x % 2 == stack.vertical_first ? stack.second_pass : stack.first_pass;
  const int outputs = axis.outputs, longest = axis.longest;
  const double step = double(stretch.in_size) / stretch.out_size;
  const bool is_copy = stretch.in_size == stretch.out_size;
  int* words = reinterpret_cast<int*>(scratch + axis.table);
  const double width = parameters.antialias ? fmax(step, 1.0) : 1, reciprocal = 1 / width;
  const double reach = is_copy ? 0.5 : __dmul_rn(Filter::kSupport, width);

  for (int i = threadIdx.x; i < outputs; i += kBlockSize) {
    const double centre = __dmul_rn(stretch.skipped + (i + 0.5), step);
    const int first = int(fmax(centre - reach + 0.5, 0.0));
    // Rounding can add a tap at the very end of the support, where its weight is zero.
    const int count = min(int(fmin(centre + reach + 0.5, double(stretch.in_size))) - first, longest);
    const auto weight = [&](int k) {
      return is_copy ? 1 : Filter::weigh(__dmul_rn(first + double(k) - centre + 0.5, reciprocal));
    };
    double total = 0;
    for (int k = 0; k < count; ++k) total += weight(k);
    if (total == 0) total = 1;
    const double divisor = total / (1 << kFractionBits), scale = 1 / total;

    words[i] = stretch.origin + first;
    words[outputs + i] = count;
    for (int k = 0; k < longest; ++k) {
      const double value = k < count ? weight(k) : 0, units = kIntegers ? value / divisor : 0;
      words[(2 + k) * outputs + i] =
          kIntegers ? int(units + copysign(0.5, units)) : __float_as_int(float(value * scale));
    }
  }
}
