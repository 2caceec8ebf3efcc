#include "maxpool/max_passes.h"

#include <cstring>

namespace cupool {
namespace {

// A staging moves shorter lines than this several at a time.
constexpr Index kShortestCopiedLine = 5;

// Two pieces of a fixed size that overlap take less time than a call of memcpy.
template <Index kPiece = kWidestVector / 2>
void copy_lines(const char* source, char* target, Loop lines, Index bytes) {
  if constexpr (kPiece > 1) {
    if (bytes < kPiece) return copy_lines<kPiece / 2>(source, target, lines, bytes);
  }
  for (Index i = 0; i < lines.count; i++) {
    const char* from = source + i * lines.source_stride;
    char* to = target + i * lines.target_stride;
    if (bytes > 2 * kPiece) {
      std::memcpy(to, from, bytes);
    } else {
      std::memcpy(to, from, kPiece);
      std::memcpy(to + bytes - kPiece, from + bytes - kPiece, kPiece);
    }
  }
}

// The loops over two arrays of one shape, the innermost first, around lines that are dense in both.
struct Loops {
  explicit Loops(Index element_bytes) : bytes(element_bytes) {}

  // Adds axes [begin, end), which lie outside all earlier ones.
  Loops& around(const PerAxis& shape, const PerAxis& from, const PerAxis& to, size_t begin, size_t end) {
    for (size_t i = end; i-- > begin;) {
      if (shape[i] == 1) continue;
      const Loop inner = count ? list[count - 1] : Loop{bytes, 1, 1};
      const bool joins =
          !is_closed && from[i] == inner.count * inner.source_stride && to[i] == inner.count * inner.target_stride;
      if (joins) {
        (count ? list[count - 1].count : bytes) *= shape[i];
      } else {
        list[count++] = {shape[i], from[i], to[i]};
        is_closed = false;
      }
    }
    return *this;
  }

  // Takes out the innermost loop, for a kernel to run.
  Loop pop() { return taken < count ? list[taken++] : Loop{}; }

  // Calls `visit(source, target)` for each turn of the loops that are left.
  template <class Visit>
  void run(char* source, char* target, const Visit& visit) const {
    run(count, source, target, visit);
  }

  template <class Visit>
  void run(size_t depth, char* source, char* target, const Visit& visit) const {
    if (depth == taken) return visit(source, target);
    const Loop& loop = list[depth - 1];
    for (Index i = 0; i < loop.count; i++)
      run(depth - 1, source + i * loop.source_stride, target + i * loop.target_stride, visit);
  }

  Index bytes;
  bool is_closed = false;  // The next axis joins nothing.
  Loop list[kMostBlockAxes];
  size_t count = 0, taken = 0;
};

class BlockRun {
 public:
  BlockRun(const MaxPasses& passes, const std::vector<PooledAxis>& tables, const std::vector<BlockAxis>& axes,
           const Block& block)
      : passes_(passes),
        comparison_(passes.comparison),
        tables_(tables),
        axes_(axes),
        block_(block),
        rank_(axes.size()),
        bytes_(comparison_.bytes),
        buffer_(passes.layout.thread_buffer()),
        array_(block.source) {
    for (size_t i = 0; i < rank_; i++) shape_[i] = block.slabs[i]->inputs;
  }

  bool run() {
    const std::vector<Pass>& passes = passes_.schedule.passes;
    if (comparison_.staging.converts() || line_bytes(array_, array_) < kWidestVector) load();
    if (comparison_.screen && passes_.schedule.screens_source() &&
        !screen(comparison_.has_keys() ? new_array() : array_))
      return false;
    if (passes_.numbers_apart) {
      move_to_buffer(passes.empty() ? nullptr : &passes[0]);
      bytes_ == sizeof(uint32_t) ? number_inputs<uint32_t>() : number_inputs<uint64_t>();
      apart_ = passes_.numbers_apart;
    }
    for (const Pass& pass : passes) {
      next_ = &pass == &passes.back() ? nullptr : &pass + 1;
      is_unscreened_ = pass.is_unscreened;
      pass.method == Method::kShifts ? run_shifts(pass) : run_folds(pass);
      if (is_unscreened_ && next_ && !screen(array_)) return false;
    }
    if (array_.data != block_.target.data) store();
    return true;
  }

 private:
  Loops loops(const BlockArray& from, const BlockArray& to, size_t begin = 0) const {
    return Loops(bytes_).around(shape_, from.strides, to.strides, begin, rank_);
  }
  Index line_bytes(const BlockArray& from, const BlockArray& to, size_t begin = 0) const {
    return loops(from, to, begin).bytes;
  }
  Index product_of(size_t begin, size_t end) const {
    Index elements = 1;
    for (size_t i = begin; i < end; i++) elements *= shape_[i];
    return elements;
  }
  Index padding_before(size_t axis) const {
    const Slab& slab = *block_.slabs[axis];
    return slab.first_input - (axes_[axis].sliding.start + slab.first_output * axes_[axis].sliding.stride);
  }

  // Dense in the room that is free, and with the padding that a pass needs.
  BlockArray new_array(const Pass* pass = nullptr) const {
    const size_t padded = pass && pass->method == Method::kShifts ? pass->axis : rank_;
    BlockArray array = {buffer_ + passes_.rooms[array_.room == 0], {}, array_.room == 0};
    for (Index i = rank_, stride = bytes_; i-- > 0;) {
      array.strides[i] = stride;
      stride *=
          size_t(i) == padded ? axes_[i].padded(padding_before(i), shape_[i], block_.slabs[i]->outputs) : shape_[i];
    }
    if (padded < rank_) array.data += padding_before(padded) * array.strides[padded];
    return array;
  }

  // Calls `visit(array, buffer, box)` for the parts of an array that a staging can move to or from a dense one.
  template <class Visit>
  void for_each_box(const BlockArray& array, const BlockArray& dense, const Visit& visit) const {
    Loops outer(0);
    outer.is_closed = true;
    outer.around(shape_, array.strides, dense.strides, 0, rank_ - 1);
    const Loop columns = outer.pop(), rows = outer.pop();
    const Box box = {rows.count,
                     columns.count,
                     shape_[rank_ - 1],
                     rows.source_stride,
                     {columns.source_stride, array.strides[rank_ - 1]}};
    outer.run(array.data, dense.data, [&](char* in_array, char* in_buffer) { visit(in_array, in_buffer, box); });
  }

  // Whether copy_lines is the better way to move a block whose elements stay as they are.
  bool has_lines(const BlockArray& array) const {
    return !comparison_.staging.converts() && line_bytes(array, array) >= std::max(kShortestCopiedLine, 2 * bytes_);
  }

  void load() {
    const BlockArray dense = new_array();
    if (has_lines(array_)) return copy_to(dense);
    for_each_box(array_, dense, [&](char* array, char* buffer, const Box& box) {
      comparison_.staging.load(array, box, buffer, buffer_ + passes_.spare);
    });
    array_ = dense;
  }

  bool screen(const BlockArray& keys) {
    const Loops lines = loops(array_, keys);
    bool is_plain = true;
    lines.run(array_.data, keys.data,
              [&](char* from, char* to) { is_plain = is_plain && comparison_.screen(from, to, lines.bytes); });
    array_ = keys;
    return is_plain;
  }

  void copy_to(const BlockArray& to) {
    Loops outer = loops(array_, to);
    const Loop lines = outer.pop();
    outer.run(array_.data, to.data, [&](char* from, char* target) { copy_both(from, target, lines, outer.bytes); });
    array_ = to;
  }

  // Values and any numbers.
  void copy_both(const char* from, char* to, Loop lines, Index bytes) const {
    copy_lines(from, to, lines, bytes);
    if (apart_) copy_lines(from + apart_, to + apart_, lines, bytes);
  }

  void move_to_buffer(const Pass* pass) {
    const BlockArray wanted = new_array(pass);
    if (array_.room < 0 || array_.strides != wanted.strides) copy_to(wanted);
  }

  void store() {
    move_to_buffer(nullptr);
    if (comparison_.has_keys()) {
      // The kernel makes halves of keys as it makes keys of halves.
      const bool is_direct = line_bytes(array_, block_.target) >= kWidestVector;
      const BlockArray halves = is_direct ? block_.target : new_array();
      const Loops lines = loops(array_, halves);
      lines.run(array_.data, halves.data, [&](char* from, char* to) { comparison_.screen(from, to, lines.bytes); });
      if (is_direct) return;
      array_ = halves;
    }
    if (!apart_ && has_lines(block_.target)) return copy_to(block_.target);
    for_each_box(block_.target, array_, [&](char* array, char* buffer, const Box& box) {
      comparison_.staging.store(buffer, array, box, buffer_ + passes_.spare);
    });
    if (!apart_) return;
    if (!passes_.are_indices_flat) bytes_ == sizeof(uint32_t) ? make_positions<uint32_t>() : make_positions<uint64_t>();
    for_each_box(block_.indices, array_, [&](char* array, char* buffer, const Box& box) {
      passes_.numbers_staging.store(buffer + apart_, array, box, buffer_ + passes_.spare);
    });
  }

  template <class Number>
  static void add_to_each(const Number* __restrict source, Number* __restrict target, Index count, Index added) {
    for (Index i = 0; i < count; i++) target[i] = source[i] + Number(added);
  }

  // Gives each input its flat index or, for positions, the number that it would have in a window that starts the block.
  // What is numbered so far is repeated along each axis in turn, in pieces that double.
  template <class Number>
  void number_inputs() const {
    Number* numbers = reinterpret_cast<Number*>(array_.data + passes_.numbers_apart);
    numbers[0] = 0;
    for (size_t i = 0; i < rank_; i++) numbers[0] += Number(block_.slabs[i]->first_input * tables_[i].first_unit);
    for (Index i = rank_, filled = 1; i-- > 0;) {
      const PooledAxis& axis = tables_[i];
      const Index stride = array_.strides[i] / bytes_;
      for (Index done = 1, count; done < shape_[i]; done += count) {
        const bool is_first_tap = done < axis.dilation;
        count = std::min(done, (is_first_tap ? std::min(axis.dilation, shape_[i]) : shape_[i]) - done);
        add_to_each(numbers, numbers + done * stride, (count - 1) * stride + filled,
                    is_first_tap ? done * axis.first_unit : done / axis.dilation * axis.tap_unit);
      }
      filled += (shape_[i] - 1) * stride;
    }
  }

  // Takes from each number that of its window's first tap.
  template <class Number>
  void make_positions() const {
    Number* firsts = reinterpret_cast<Number*>(buffer_ + passes_.spare);
    Index filled = 1;
    firsts[0] = 0;
    for (size_t i = rank_; i-- > 0; filled *= shape_[i]) {
      const MaxAxis axis = max_axis(tables_[i], *block_.slabs[i]);
      const auto first_of = [&](Index output) {
        const Index input = axis.windows ? axis.windows[output].first - axis.origin : 0;
        return (axis.dilation > 1 ? input / axis.dilation : input) * axis.tap_unit;
      };
      const Index base = first_of(0);
      for (Index k = 0; k < filled; k++) firsts[k] += Number(base);
      for (Index output = 1; output < shape_[i]; output++)
        add_to_each(firsts, firsts + output * filled, filled, first_of(output) - base);
    }
    Number* numbers = reinterpret_cast<Number*>(array_.data + apart_);
    for (Index k = 0; k < filled; k++) numbers[k] -= firsts[k];
  }

  // Where a pass's last job writes: to the target, or with the next pass's padding, unless it would run over the ends
  // of its lines. Those are made of the axes from `begin` on.
  BlockArray destination(size_t begin) const {
    const bool is_final = !next_ && !apart_ && !comparison_.has_keys() && !comparison_.staging.converts();
    const BlockArray wanted = is_final ? block_.target : new_array(next_);
    return line_bytes(array_, wanted, begin) >= kShortestExactLine ? wanted : new_array();
  }

  TapMaxima job_of(Index taps, Index covered, Index spacing) const {
    TapMaxima job = {};
    job.taps = taps, job.covered = covered, job.spacing = spacing, job.numbers_apart = apart_;
    return job;
  }

  // Runs a job for each of the block's outputs along an axis. Each result is `extra` bytes longer than a pixel.
  void join(TapMaxima job, size_t axis, Index extra, const BlockArray& to) {
    Loops outer = loops(array_, to, axis + 1);
    outer.bytes += extra;
    if (job.windows) job.outputs = {shape_[axis], array_.strides[axis], to.strides[axis]};
    outer.is_closed = job.windows;
    outer.around(shape_, array_.strides, to.strides, 0, job.windows ? axis : axis + 1);
    if (!job.windows) job.outputs = outer.pop();
    job.lines = outer.pop();
    job.bytes = outer.bytes;
    job.prefetches = array_.room < 0 || to.room < 0;
    outer.run(array_.data, to.data, [&](char* from, char* target) {
      job.source = from, job.target = target;
      is_unscreened_ ? comparison_.max_of_unscreened_taps(job) : comparison_.run(job);
    });
    array_ = to;
  }

  // Plain taps are one fold that leaves one tap.
  void run_folds(const Pass& pass) {
    const size_t axis = pass.axis;
    const BlockAxis& along = axes_[axis];
    const Slab& slab = *block_.slabs[axis];
    const Index pixel = product_of(axis + 1, rank_) * bytes_;
    Index left = pass.method == Method::kFolds ? along.folded(along.radix) : 1;
    const auto extra = [&] { return (left - 1) * along.dilation * pixel; };
    // A fold needs the axis itself to be dense.
    const Index line = line_bytes(array_, array_, left > 1 ? axis : axis + 1);
    if (left > 1 ? line < shape_[axis] * pixel || pixel + extra() < kShortestExactLine : line < kShortestExactLine)
      move_to_buffer(nullptr);

    TapMaxima job = job_of(along.radix, left, along.dilation * array_.strides[axis]);
    job.windows = &tables_[axis].list[slab.first_output];
    job.origin = slab.first_input;
    while (left > 1) {
      const Index kept = (left - 1) * along.dilation + 1;
      shape_[axis] = slab.outputs * kept;
      BlockArray folded = new_array();
      shape_[axis] = slab.outputs;
      folded.strides[axis] *= kept;
      join(job, axis, extra(), folded);
      job = job_of(left, along.folded(left), job.spacing);
      left = job.covered;
    }
    shape_[axis] = slab.outputs;
    join(job, axis, 0, destination(axis + 1));
  }

  void run_shifts(const Pass& pass) {
    const size_t axis = pass.axis;
    const BlockAxis& along = axes_[axis];
    move_to_buffer(&pass);
    const Index outputs = block_.slabs[axis]->outputs, taps = along.sliding.taps, pixel = array_.strides[axis];
    const Index spacing = along.dilation * pixel, step = along.sliding.stride * pixel, line = array_.strides[axis - 1];
    const Loop lines = {product_of(0, axis), line, line};
    const Index before = padding_before(axis) * pixel, inputs = shape_[axis] * pixel;
    pad(lines, before, inputs, line - before - inputs, spacing);
    array_.data -= before;

    const Rounds rounds(taps, spacing, step, pixel);
    // Each window that ends within the array gets `covered` taps.
    const auto run_round = [&](TapMaxima job, Index covered) {
      job.source = job.target = array_.data;
      job.bytes = round_up(lines.count * line - (covered - 1) * spacing, kWidestVector);
      comparison_.run(job);
    };
    for (Index covered = 1; covered < rounds.covered; covered *= kTapsInRound)
      run_round(job_of(covered * kTapsInRound, covered, spacing), covered * kTapsInRound);
    TapMaxima last = job_of(taps, rounds.covered, spacing);
    if (rounds.scanned) {
      last = scan(lines.count * line, rounds.covered * spacing, rounds.scanned);
      if (const Index covered = rounds.covered * rounds.scanned; covered < taps) {
        run_round(last, covered);
        last = job_of(taps, covered, spacing);
      }
    }
    shape_[axis] = outputs;
    if (rounds.pixels_in_shuffle) {
      if (taps > 1) run_round(last, taps);
      return pick(lines, outputs, step, pixel, rounds.pixels_in_shuffle);
    }
    array_.strides[axis] = step;
    join(last, axis, 0, destination(axis));
  }

  // The padding repeats the nearest tap of each window, number and all, so it changes no result.
  void pad(Loop lines, Index before, Index inputs, Index after, Index spacing) const {
    for (Index done = 0, bytes; done < before; done += bytes) {
      bytes = std::min(done + spacing, before - done);
      copy_both(array_.data + spacing - bytes, array_.data - done - bytes, lines, bytes);
    }
    // No window ends within the line's first dilation without an input there.
    const Index unused = std::max<Index>(spacing - before - inputs, 0);
    inputs += unused, after -= unused;
    for (Index done = 0, bytes; done < after; done += bytes) {
      bytes = std::min(done + spacing, after - done);
      copy_both(array_.data + inputs - spacing, array_.data + inputs + done, lines, bytes);
    }
  }

  // Cuts the array into blocks of `taps` that are `lag` bytes apart, writes their prefix maxima to the spare, and turns
  // them into their suffix maxima. Returns the job that joins a suffix with the prefix that completes its window.
  TapMaxima scan(Index bytes, Index lag, Index taps) const {
    const Index to_prefixes = buffer_ + passes_.spare - array_.data;
    const auto accumulate = [&](char* earlier, Index to_later, char* target, Index count, Index direction) {
      TapMaxima job = job_of(2, 1, to_later);
      job.source = earlier, job.target = target, job.bytes = lag;
      job.outputs = {count, direction * lag, direction * lag};
      comparison_.run(job);
    };
    for (Index at = 0; at < bytes; at += taps * lag) {
      char *block = array_.data + at, *prefixes = block + to_prefixes;
      const Index count = std::min(taps, divide_up(bytes - at, lag));
      copy_both(block, prefixes, {}, lag);
      accumulate(prefixes, lag - to_prefixes, prefixes + lag, count - 1, 1);
      if (count == taps) accumulate(block + (taps - 2) * lag, lag, block + (taps - 2) * lag, taps - 1, -1);
    }
    return job_of(2, 1, to_prefixes + (taps - 1) * lag);
  }

  // Keeps the pixels that are `step` bytes apart in each line.
  void pick(Loop lines, Index outputs, Index step, Index pixel, Index at_once) {
    uint8_t control[kSegmentBytes] = {};
    for (Index i = 0, at = 0; i < at_once; i++) {
      for (Index k = 0; k < pixel; k++) control[at++] = uint8_t(i * step + k);
    }
    const BlockArray picked = new_array();
    const Index segments = divide_up(outputs, at_once);
    for (Index i = 0; i < lines.count; i++) {
      const char* from = array_.data + i * lines.source_stride;
      char* to = picked.data + i * outputs * pixel;
      widest_kernels->copy_segments(from, at_once * step, to, at_once * pixel, segments, control);
      if (apart_)
        widest_kernels->copy_segments(from + apart_, at_once * step, to + apart_, at_once * pixel, segments, control);
    }
    array_ = picked;
  }

  const MaxPasses& passes_;
  const Comparison& comparison_;
  const std::vector<PooledAxis>& tables_;
  const std::vector<BlockAxis>& axes_;
  const Block& block_;
  const size_t rank_;
  const Index bytes_;
  char* const buffer_;
  BlockArray array_;  // what the next pass reads
  PerAxis shape_;     // its sizes, which are those of some inputs and some outputs
  Index apart_ = 0;   // from its values to its numbers, once it has any
  const Pass* next_ = nullptr;
  bool is_unscreened_ = false;  // as in the present pass
};

}  // namespace

MaxPasses::MaxPasses(const MaxProblem& problem, Ties ties)
    : comparison(problem, ties),
      numbers_staging(problem.kernels, comparison.bytes, problem.geometry.index_bytes),
      are_indices_flat(problem.geometry.is_flat) {}

void MaxPasses::follow(Schedule given) {
  schedule = std::move(given);
  const Index bytes = Index(schedule.largest_array);
  for (Index& room : rooms) room = layout.reserve(bytes);
  spare = layout.reserve(bytes);
  if (comparison.ties != Ties::kNumbered) return;
  layout.reserve(bytes);  // Indices may be twice as wide as numbers, so their conversion needs a longer spare.
  numbers_apart = layout.reserve(3 * BufferLayout::padded(bytes));
}

bool MaxPasses::run(const std::vector<PooledAxis>& tables, const std::vector<BlockAxis>& axes,
                    const Block& block) const {
  return BlockRun(*this, tables, axes, block).run();
}

}  // namespace cupool
