// The backward of a max. An item of work owns a band of the target. It clears sums for it, adds the gradients of all
// windows that reach into it, and writes the sums out unless they are the target itself. So no two threads add to one
// element.
#include <cstring>
#include <string>

#include "maxpool/gradient_runs.h"
#include "runtime/overflow.h"
#include "runtime/threads.h"

namespace cupool {
namespace {

// The kth partial sum of n terms is at most k times the largest, so in float their sum errs by at most (n + 1) * 2**-25
// of n times that term. Up to here that is within the tolerance.
constexpr double kMostFloatTerms = 64;
// With this many bytes of wide sums for each window, clearing and converting them takes longer than slots do.
constexpr Index kFewestBytesOfSparse = 56;
// Streaming copies a band, which should then fit the second-level cache.
constexpr Index kLargestStreamedBand = 1 << 19;
// Where fewer neighbours share an input, or more gradients lie between them, additions seldom wait for each other.
constexpr Index kFewestMeeting = 3, kFewestBetweenMeetings = 8;
// Wide sums are rounded this many at a time, which stay in the first-level cache.
constexpr Index kRoundedAtOnce = 2048;
constexpr double kCyclesForEachGradient = 3, kCyclesForEachSum = 0.4;

// The most windows that share an input.
Index most_overlapping(const Windows& table, Index in_size) {
  Index most = 1;
  if (table.dilation > 1) {
    std::vector<Index> sharing(in_size);  // at first, the change from one dilation before
    for (const Window window : table.list) {
      const Index beyond = window.first + window.count * table.dilation;
      sharing[window.first]++;
      if (beyond < in_size) sharing[beyond]--;
    }
    for (Index i = table.dilation; i < in_size; i++) sharing[i] += sharing[i - table.dilation];
    return std::max(most, *std::max_element(sharing.begin(), sharing.end()));
  }
  for (Index i = 0, oldest = 0; i < Index(table.list.size()); i++) {
    if (table.list[i].count == 0) continue;
    while (table.end_of(table.list[oldest]) <= table.list[i].first) oldest++;
    most = std::max(most, i - oldest + 1);
  }
  return most;
}

// The most gradients that one input gets.
double most_terms(const IndexedGeometry& geometry, const std::vector<Windows>& tables) {
  double terms = 1;
  for (size_t i = 0; i < tables.size(); i++) terms *= most_overlapping(tables[i], geometry.spatial[i].target_size);
  return terms;
}

// Whether gradients that come one after another may often have the same place.
bool do_neighbours_meet(const IndexedGeometry& geometry, const std::vector<Windows>& tables) {
  size_t inner = tables.size() - 1;
  while (inner > 0 && geometry.spatial[inner].source_size == 1) inner--;
  const Index overlapping = most_overlapping(tables[inner], geometry.spatial[inner].target_size);
  return overlapping >= kFewestMeeting &&
         geometry.channels.target_size * tables[inner].dilation < kFewestBetweenMeetings;
}

double count_of(const IndexedGeometry& geometry, Index AuxAxis::* size) {
  return double(product(geometry.batch, size)) * product(geometry.spatial, size) * (geometry.channels.*size);
}

bool is_target_uncached(const IndexedGeometry& geometry) {
  return is_too_large_to_cache(count_of(geometry, &AuxAxis::target_size) * geometry.bytes);
}

Index bytes_of_sum(Index bytes, double terms, bool is_in_double) {
  if (terms == 1) return bytes;
  return is_in_double || terms > kMostFloatTerms ? sizeof(double) : std::max<Index>(bytes, sizeof(float));
}

Summing summing_for(const IndexedGeometry& geometry, Index sum_bytes) {
  if (sum_bytes == geometry.bytes) return Summing::kOwnType;
  const bool is_sparse = sum_bytes * product(geometry.spatial, &AuxAxis::target_size) >=
                         kFewestBytesOfSparse * product(geometry.spatial, &AuxAxis::source_size);
  return is_sparse ? Summing::kSlots : Summing::kWide;
}

// The type of the sums, and the bands that suit it.
struct Accumulation {
  Accumulation(const IndexedGeometry& geometry, const std::vector<Windows>& tables, bool is_in_double)
      : terms(most_terms(geometry, tables)),
        sum_bytes(bytes_of_sum(geometry.bytes, terms, is_in_double)),
        summing(summing_for(geometry, sum_bytes)),
        element_bytes(is_wide() ? sum_bytes : geometry.bytes),
        bands(geometry, tables, element_bytes, is_wide() || is_target_uncached(geometry)) {
    if (summing != Summing::kSlots || bands.most_gradients(geometry) <= Scatter::kMostSlots) return;
    summing = Summing::kWide;
    element_bytes = sum_bytes;
    bands = Bands(geometry, tables, element_bytes, true);
  }

  bool is_wide() const { return summing == Summing::kWide; }

  double terms;
  Index sum_bytes;
  Summing summing;
  Index element_bytes;  // of a band
  Bands bands;
};

class MaxPoolBackward final : public Step {
 public:
  MaxPoolBackward(const IndexedKernels& kernels, const IndexedGeometry& geometry, std::vector<Windows> tables,
                  Digits digits, bool is_in_double = false)
      : Step(Aux::kRead),
        kernels_(kernels),
        geometry_(geometry),
        tables_(std::move(tables)),
        digits_(std::move(digits)),
        sums_(geometry, tables_, is_in_double),
        bands_(sums_.bands),
        staging_(sums_.is_wide() ? Staging(kernels, geometry.type) : Staging(kernels, geometry.bytes)),
        is_streamed_(!staging_.converts() && bands_.chunk == geometry.channels.target_size &&
                     bands_.elements() * sums_.element_bytes <= kLargestStreamedBand && is_target_uncached(geometry)),
        is_in_place_(!sums_.is_wide() && !is_streamed_ && is_target_like_sums()),
        scatter_(kernels, geometry.type, sums_.summing, sums_.sum_bytes, sums_.terms == 1,
                 do_neighbours_meet(geometry, tables_)),
        runs_(kernels, geometry_, tables_, digits_, bands_, is_in_place_ ? geometry.channels.target_size : 0, scatter_,
              layout_),
        cycles_(count_of(geometry, &AuxAxis::target_size) * kCyclesForEachSum +
                count_of(geometry, &AuxAxis::source_size) * kCyclesForEachGradient) {
    constexpr const char* kSummings[] = {"", ", wide sums", ", slots"};
    method_ = std::string(runs_.method()) + kSummings[int(sums_.summing)];
    const Index elements = is_in_place_ ? 0 : bands_.elements(), bytes = staging_.buffer_bytes();
    band_ = layout_.reserve((elements + kStrayPlaces) * sums_.element_bytes);
    other_band_ = is_streamed_ ? layout_.reserve((elements + kStrayPlaces) * sums_.element_bytes) : band_;
    rounded_ = layout_.reserve(sums_.element_bytes > bytes ? (kRoundedAtOnce + bands_.chunk) * bytes : 0);
    spare_ = layout_.reserve(staging_.converts() ? elements * bytes : 0);
  }

  const char* method() const override { return method_.c_str(); }

  Index table_size() const override {
    Index bytes = bytes_of(tables_) + runs_.table_size();
    for (const auto& ranges : bands_.reaching) bytes += bytes_of(ranges);
    return bytes;
  }

  void run(const char* source, char* target, char* indices, char*) const override {
    if (!overflows([&] { run_bands(source, target, indices); }) || sums_.sum_bytes != sizeof(float)) return;
    // A sum in float may have overflowed on the way to a total that is in range.
    MaxPoolBackward(kernels_, geometry_, tables_, digits_, true).run_bands(source, target, indices);
  }

 private:
  // Whether the target is dense over a band with all channels, and a place of 32 bits spans that.
  bool is_target_like_sums() const {
    const Index channels = geometry_.channels.target_size, pixel = channels * geometry_.bytes;
    const Index places = bands_.slices * bands_.units[bands_.axis];
    for (size_t i = bands_.axis; i < tables_.size(); i++) {
      const AuxAxis& axis = geometry_.spatial[i];
      if (axis.target_size > 1 && axis.target_stride != bands_.units[i] * pixel) return false;
    }
    return (channels == 1 || geometry_.channels.target_stride == geometry_.bytes) &&
           (bands_.group == 1 || bands_.planes.target_stride == places * pixel) && places * channels < kDropped;
  }

  void run_bands(const char* source, char* target, char* indices) const {
    const Index bytes = sums_.element_bytes, channels = geometry_.channels.target_size;
    parallel_for(product(bands_.sizes), cycles_, [&](Index begin, Index end) {
      char* buffer = layout_.thread_buffer();
      std::vector<Index> outputs(tables_.size());
      Counter counter(bands_.sizes, begin);
      PendingCopy pending;
      for (Index item = begin; item < end; item++, counter.advance()) {
        const Band band = bands_.at(geometry_, counter);
        char* sums = is_in_place_ ? target + band.offsets.target : buffer + (item % 2 ? other_band_ : band_);
        if (is_in_place_ && band.channels < channels) {
          for (Index i = 0; i < band.places; i++) std::memset(sums + i * channels * bytes, 0, band.channels * bytes);
        } else {
          std::memset(sums, 0, (band.planes * band.places * band.channels + (is_in_place_ ? 0 : kStrayPlaces)) * bytes);
        }
        runs_.add(band, source, indices, sums, bytes, buffer, pending, outputs.data());
        if (!is_in_place_) store(band, sums, target, buffer, pending);
      }
      pending.finish();
      if (is_streamed_) finish_streaming();
    });
  }

  void store(const Band& band, const char* sums, char* target, char* buffer, PendingCopy& pending) const {
    // The innermost axes that the target steps through evenly make one run.
    const std::vector<AuxAxis>& spatial = geometry_.spatial;
    const size_t axis = bands_.axis;
    const auto size_of = [&](size_t i) { return i == axis ? band.slices : spatial[i].target_size; };
    size_t outer = spatial.size() - 1;
    Box run = {1, size_of(outer), band.channels, 0, {spatial[outer].target_stride, geometry_.channels.target_stride}};
    for (; outer > axis && spatial[outer - 1].target_stride == run.columns * run.spacing.column; outer--)
      run.columns *= size_of(outer - 1);
    if (outer == axis && bands_.planes.target_stride == run.columns * run.spacing.column) {
      run.columns *= band.planes;
      return store_run(sums, target + band.offsets.target, run, buffer, pending);
    }
    const Index runs = band.places / run.columns;
    for (Index plane = 0; plane < band.planes; plane++) {
      for (Index number = 0; number < runs; number++, sums += run.columns * run.channels * sums_.element_bytes) {
        Index offset = band.offsets.target + plane * bands_.planes.target_stride, rest = number;
        for (size_t i = outer; i-- > axis; rest /= size_of(i)) offset += rest % size_of(i) * spatial[i].target_stride;
        store_run(sums, target + offset, run, buffer, pending);
      }
    }
  }

  void store_run(const char* sums, char* target, Box run, char* buffer, PendingCopy& pending) const {
    const Index bytes = staging_.buffer_bytes();
    const bool is_plain = !staging_.converts() && is_dense(run.spacing, run.columns, run.channels, bytes);
    if (sums_.element_bytes == bytes) {
      if (is_plain && is_streamed_) return pending.replace(sums, target, run.columns * run.channels * bytes);
      pending.finish();  // The next band takes the place of its sums.
      return staging_.store(sums, target, run, buffer + spare_);
    }
    for (Index left = run.columns; left > 0; left -= run.columns) {
      run.columns = std::min(left, divide_up(kRoundedAtOnce, run.channels));
      const Index length = run.columns * run.channels;
      kernels_.floats_as_doubles.narrow(sums, is_plain && !is_streamed_ ? target : buffer + rounded_, length);
      if (!is_plain) {
        staging_.store(buffer + rounded_, target, run, buffer + spare_);
      } else if (is_streamed_) {
        stream_bytes(target, buffer + rounded_, length * bytes);
      }
      sums += length * sums_.element_bytes, target += run.columns * run.spacing.column;
    }
  }

  const IndexedKernels& kernels_;
  const IndexedGeometry geometry_;
  const std::vector<Windows> tables_;
  const Digits digits_;
  const Accumulation sums_;
  const Bands& bands_;
  const Staging staging_;
  const bool is_streamed_, is_in_place_;
  BufferLayout layout_;
  Scatter scatter_;
  const GradientRuns runs_;
  const double cycles_;
  std::string method_;
  Index band_, other_band_, rounded_, spare_;
};

}  // namespace

std::unique_ptr<Step> prepare_max_pool_backward(const IndexedKernels& kernels, const IndexedGeometry& geometry,
                                                std::vector<Windows> tables) {
  // The axes go in the target's memory order. Flat indices must then be renumbered.
  const std::vector<size_t> order = memory_order(geometry.spatial, &AuxAxis::target_size, &AuxAxis::target_stride);
  IndexedGeometry reordered = geometry;
  std::vector<Windows> reordered_tables;
  Digits digits(order.size());
  for (size_t at = 0; at < order.size(); at++) {
    reordered.spatial[at] = geometry.spatial[order[at]];
    reordered_tables.push_back(std::move(tables[order[at]]));
    digits[order.size() - 1 - order[at]] = at;
  }
  return std::make_unique<MaxPoolBackward>(kernels, reordered, std::move(reordered_tables), std::move(digits));
}

}  // namespace cupool
