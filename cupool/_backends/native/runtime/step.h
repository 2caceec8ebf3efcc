// The C++ side of the back-end interface: a geometry, a tap table, and the step that each primitive makes of them.
#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "kernels/kernels.h"

namespace cupool {

// Strides count bytes here.
struct Axis {
  Index source_size = 1;
  Index target_size = 1;
  Index source_stride = 0;
  Index target_stride = 0;
};

struct Geometry {
  std::vector<Axis> batch;
  Axis rows, columns, channels;
  Type source_type, target_type;  // meaningless to a gather
  Index source_bytes, target_bytes;
};

// A view of Python's table (see _tables/taps.py), valid only while a step is being prepared.
struct Taps {
  Index in_size, out_size;
  const int64_t *first, *count, *offset;
  const double* weights;
  Index weight_count, step;

  double weight(Index output, Index k) const { return weights[offset[output] + k * step]; }
};

class Step {
 public:
  // What the step does with an aux array, which holds indices or factors.
  enum class Aux { kNone, kRead, kWritten };

  explicit Step(Aux aux = Aux::kNone) : aux_(aux) {}
  virtual ~Step() = default;
  // Several threads may be in here at once. `aux` and `scratch` are null where the step has none.
  virtual void run(const char* source, char* target, char* aux, char* scratch) const = 0;
  Aux aux() const { return aux_; }
  // For tests and profiles.
  virtual const char* method() const = 0;
  virtual Index table_size() const { return 0; }
  virtual Index scratch_size() const { return 0; }

 private:
  const Aux aux_;
};

std::unique_ptr<Step> prepare_apply_tables(const Kernels&, const Geometry&, const Taps& rows, const Taps& columns);
// Makes a range of the target's columns, which is far from both ends. The lines are all in the batch.
struct Interior;
std::unique_ptr<Step> prepare_without_table(const Kernels&, const Geometry&, Interior, bool is_transposed, Index begin,
                                            Index end);
std::unique_ptr<Step> prepare_gather(const Kernels&, const Geometry&, const int64_t* rows, const int64_t* columns);
std::unique_ptr<Step> prepare_reduce(const Kernels&, const Geometry&, double scale);
std::unique_ptr<Step> prepare_broadcast(const Kernels&, const Geometry&, double scale);

inline Type accumulator_type(Type type) { return type == kFloat64 ? kFloat64 : kFloat32; }
inline Index accumulator_bytes(Type type) { return type == kFloat64 ? sizeof(double) : sizeof(float); }
inline const AccumulatorKernels& accumulator_kernels(const Kernels& kernels, Type type) {
  return type == kFloat64 ? kernels.doubles : kernels.floats;
}

// For work that gains nothing by the widest vectors, such as moving or adding up an array, which waits for memory.
inline const Kernels& narrower_of(const Kernels& kernels) { return kernels.narrower ? *kernels.narrower : kernels; }

inline Index divide_up(Index count, Index piece) { return (count + piece - 1) / piece; }
inline Index round_up(Index count, Index piece) { return divide_up(count, piece) * piece; }
// The size of the fewest equal pieces of at most `largest`.
inline Index even_piece(Index count, Index largest) { return divide_up(count, divide_up(count, largest)); }

template <class Element, class Allocator>
Index bytes_of(const std::vector<Element, Allocator>& elements) {
  return elements.capacity() * sizeof(Element);
}

}  // namespace cupool
