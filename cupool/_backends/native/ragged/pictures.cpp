// Photos seldom repeat a size, and a plan would take longer than Pillow's whole resize of a small one. So the tables
// are built in every call, for a tile of the result at a time, which bounds them and the buffers for any length of
// axis.
#include "ragged/pictures.h"

#include <cmath>

#include "runtime/threads.h"

namespace cupool {
namespace {

// Of a tile, unless one output needs more: the entries of a table, the columns that it reads, and the pixels that wait
// for the vertical pass.
constexpr Index kMostEntries = 1 << 19, kMostColumns = 1 << 17, kMostWaiting = 1 << 21;
// A gather's shuffles repay their table after this many rows for each byte of a pixel, if those rows fill a vector.
// They reach only so many pixels.
constexpr Index kShuffledRows = 40;
constexpr double kLongestShuffledStep = 4;
// The kernels of `apply_tables` repay their preparation after this many taps, and rows that share the columns' table.
constexpr double kPreparedTaps = 40000;
constexpr Index kPreparedRows = 16;
constexpr double kCyclesForEachPixel = 1, kCyclesForEachWideTap = 1;

Index longest_run(const Filter& filter, const Stretch& stretch) {
  return std::min(Index(2 * filter.support * std::max(stretch.step, 1.0)) + 2, stretch.in_size);
}

Stretch part_of(Stretch stretch, Index begin, Index most) {
  stretch.skipped = begin;
  stretch.outputs = std::min(most, stretch.out_size - begin);
  return stretch;
}

// In a geometry, an axis of one element has no stride.
Axis axis_of(Index source_size, Index target_size, Index source_stride, Index target_stride) {
  return {source_size, target_size, source_size > 1 ? source_stride : 0, target_size > 1 ? target_stride : 0};
}

// Output rows whose source rows are evenly spaced, as are they themselves, so that any primitive can make them.
struct Band {
  Index begin, end;
  Geometry geometry;
  const char* source;  // the first row that is read
  char* target;

  void run(const Step& step) const {
    std::vector<char> scratch(step.scratch_size());
    step.run(source, target, nullptr, scratch.data());
  }
};

class Tile {
 public:
  Tile(const Kernels& kernels, const PictureResize& job, const Stretch& rows, const Stretch& columns)
      : kernels_(kernels), job_(job), rows_(rows), columns_(columns), pixel_bytes_(job.source.strides[2]) {}

  void select() const {
    std::vector<int32_t> inputs(rows_.outputs + columns_.outputs);
    const int32_t *rows = inputs.data(), *columns = rows + rows_.outputs;
    // Pillow finds each centre of a 16-bit image on its own, as it does for a copy.
    const auto find = [&](Stretch stretch, int32_t* found) {
      stretch.is_copy |= pixel_bytes_ == 2;
      find_nearest(*job_.filter, stretch, found);
      return std::lower_bound(found, found + stretch.outputs, stretch.in_size) - found;
    };
    // The outputs beyond these have no input, and keep the zeros of a new image.
    const Index height = find(rows_, inputs.data()), width = find(columns_, inputs.data() + rows_.outputs);
    if (!height || !width) return;
    const auto copy = pixel_bytes_ == 4   ? &Tile::copy_pixels<uint32_t>
                      : pixel_bytes_ == 2 ? &Tile::copy_pixels<uint16_t>
                                          : &Tile::copy_pixels<uint8_t>;
    const bool is_shifted = columns[width - 1] - columns[0] == width - 1 && columns_.step == 1;
    const bool can_shuffle =
        !is_shifted && columns_.step <= kLongestShuffledStep && width * pixel_bytes_ >= kWidestVector;
    const auto is_worth_a_step = [&](Index begin, Index end) {
      const Index distinct = std::min<Index>(end - begin, rows[end - 1] - rows[begin] + 1);
      return can_shuffle && distinct >= kShuffledRows * pixel_bytes_;
    };
    const auto gather = [&](const Band& band) {
      std::vector<int64_t> down(rows + band.begin, rows + band.end), across(columns, columns + width);
      for (int64_t& row : down) row -= rows[band.begin];
      band.run(*prepare_gather(kernels_, band.geometry, down.data(), across.data()));
    };
    in_bands(height, width, rows, nullptr, is_worth_a_step, gather, [&](Index top, Index bottom) {
      parallel_for(bottom - top, double(bottom - top) * width * kCyclesForEachPixel, [&](Index begin, Index end) {
        (this->*copy)(rows, top + begin, top + end, columns, width, is_shifted);
      });
    });
  }

  void filter() const {
    const bool is_wide = job_.pixels != PixelType::kBytes;
    const RaggedTaps taps =
        ragged_taps(*job_.filter, {rows_, columns_}, true, is_wide ? WeightType::kDouble : WeightType::kInteger);
    const auto table = [&](Index number, Index outputs) {
      const int32_t* first = taps.words.data() + taps.tables[number].first;
      return ImageTable{first, first + outputs, first + 2 * outputs, outputs, taps.tables[number].second};
    };
    const ImageTable rows = table(0, rows_.outputs), columns = table(1, columns_.outputs);
    const ImageStack stack = {
        job_.source, rows, columns, job_.vertical_first, job_.has_alpha, false, rows_.skipped, columns_.skipped, 0};
    const ImageBatch batch = {{stack}, job_.target, kUint8, job_.target.strides[3], job_.pixels};
    const auto taps_of = [&](Index begin, Index end) {
      const double rows_read = stop_of(rows, end - 1) - rows.first[begin];
      return (rows_read * columns.longest + double(end - begin) * rows.longest) * columns.outputs;
    };
    const auto is_worth_a_step = [&](Index begin, Index end) {
      return stop_of(rows, end - 1) - rows.first[begin] >= kPreparedRows && taps_of(begin, end) >= kPreparedTaps;
    };
    if (job_.pixels != PixelType::kFloat || !is_worth_a_step(0, rows.outputs)) return resample_images(kernels_, batch);

    const FilteredTaps across = unpacked(columns, 0, columns.outputs, 0);
    const auto sum = [&](const Band& band) {
      const FilteredTaps down = unpacked(rows, band.begin, band.end, rows.first[band.begin]);
      band.run(*prepare_apply_tables(kernels_, band.geometry, view_of(down, band.geometry.rows),
                                     view_of(across, band.geometry.columns)));
    };
    in_bands(rows.outputs, columns.outputs, rows.first, rows.count, is_worth_a_step, sum, [&](Index top, Index bottom) {
      parallel_for(bottom - top, taps_of(top, bottom) * kCyclesForEachWideTap,
                   [&](Index begin, Index end) { resample_wide(batch, stack, 0, top + begin, top + end); });
    });
  }

 private:
  char* target_row(Index y) const { return job_.target.rows[rows_.skipped + y] + columns_.skipped * pixel_bytes_; }

  template <class Pixel>
  void copy_pixels(const int32_t* rows, Index begin, Index end, const int32_t* columns, Index width,
                   bool is_shifted) const {
    for (Index y = begin; y < end; y++) {
      const char* source = job_.source.rows[rows[y]];
      char* target = target_row(y);
      if (is_shifted) {
        std::memcpy(target, source + columns[0] * sizeof(Pixel), width * sizeof(Pixel));
      } else if (y > begin && rows[y] == rows[y - 1]) {
        std::memcpy(target, target_row(y - 1), width * sizeof(Pixel));
      } else {
#pragma GCC unroll 8
        for (Index x = 0; x < width; x++)
          write_as(target + x * sizeof(Pixel), read_as<Pixel>(source + columns[x] * sizeof(Pixel)));
      }
    }
  }

  // Gives `prepared` each band that is worth a step, and `plain` the rows between those. Output row y reads `count[y]`
  // rows from `first[y]` on, or one if there are no counts.
  template <class IsWorth, class Prepared, class Plain>
  void in_bands(Index height, Index width, const int32_t* first, const int32_t* count, const IsWorth& is_worth_a_step,
                const Prepared& prepared, const Plain& plain) const {
    const auto lies_evenly = [](const ImageArray& image, Index top, Index row) {
      return uintptr_t(image.rows[row]) - uintptr_t(image.rows[top]) == uintptr_t((row - top) * image.strides[1]);
    };
    Index done = 0;
    for (Index begin = 0, end; begin < height && is_worth_a_step(begin, height); begin = std::max(end, begin + 1)) {
      Index row = first[begin], stop = row;
      for (end = begin; end < height && lies_evenly(job_.target, rows_.skipped + begin, rows_.skipped + end); end++) {
        const Index next_stop = first[end] + (count ? count[end] : 1);
        for (row = std::max<Index>(row, first[end]); row < next_stop && lies_evenly(job_.source, first[begin], row);)
          row++;
        if (row < next_stop) break;
        stop = next_stop;
      }
      if (end == begin || !is_worth_a_step(begin, end)) continue;
      if (done < begin) plain(done, begin);
      const Axis down = axis_of(stop - first[begin], end - begin, job_.source.strides[1], job_.target.strides[1]);
      const Axis across = axis_of(columns_.in_size, width, pixel_bytes_, pixel_bytes_);
      const Geometry geometry = {{}, down, across, {}, kFloat32, kFloat32, pixel_bytes_, pixel_bytes_};
      prepared(Band{begin, end, geometry, job_.source.rows[first[begin]], target_row(begin)});
      done = end;
    }
    if (done < height) plain(done, height);
  }

  // Outputs [begin, end) of a table of doubles, with no zeros at the ends of a run, and inputs that count from
  // `origin`.
  static FilteredTaps unpacked(const ImageTable& table, Index begin, Index end, Index origin) {
    FilteredTaps taps;
    taps.weights.reserve((end - begin) * table.longest + 1);
    for (Index i = begin; i < end; i++) {
      Index lead = 0, stop = table.count[i];
      while (stop > 0 && wide_weight(table, i, stop - 1) == 0) stop--;
      while (lead < stop && wide_weight(table, i, lead) == 0) lead++;
      taps.first.push_back(stop ? table.first[i] + lead - origin : 0);
      taps.count.push_back(stop - lead);
      taps.offset.push_back(taps.weights.size());
      for (Index k = lead; k < stop; k++) taps.weights.push_back(wide_weight(table, i, k));
    }
    taps.weights.push_back(0);  // so that the offset of an empty run stays inside
    return taps;
  }

  static Taps view_of(const FilteredTaps& taps, const Axis& axis) {
    return {axis.source_size,   axis.target_size,    taps.first.data(),          taps.count.data(),
            taps.offset.data(), taps.weights.data(), Index(taps.weights.size()), 1};
  }

  const Kernels& kernels_;
  const PictureResize& job_;
  const Stretch rows_, columns_;
  const Index pixel_bytes_;
};

}  // namespace

void resize_picture(const Kernels& kernels, const PictureResize& job) {
  const bool selects = job.filter->support == 0;
  Index height = kMostEntries, width = kMostEntries;
  if (!selects) {
    const Index down = longest_run(*job.filter, job.rows), across = longest_run(*job.filter, job.columns);
    height = std::max<Index>(kMostEntries / (down + 2), 1);
    width = std::min(kMostEntries / (across + 2), Index(kMostColumns / std::max(job.columns.step, 1.0)));
    width = std::max<Index>(job.vertical_first ? width : std::min(width, kMostWaiting / down), 1);
  }
  for (Index top = 0; top < job.rows.out_size; top += height) {
    for (Index left = 0; left < job.columns.out_size; left += width) {
      const Tile tile(kernels, job, part_of(job.rows, top, height), part_of(job.columns, left, width));
      selects ? tile.select() : tile.filter();
    }
  }
}

}  // namespace cupool
