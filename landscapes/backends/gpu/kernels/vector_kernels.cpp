#include "landscapes/backends/gpu/kernels/vector_kernels.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "landscapes/core/random.hpp"

namespace lossland::gpu {
namespace {

// A Place arrives as three arguments. Its type is a Dtype.
const std::string kCommon = R"(
#define PLACE(x) GLOBAL char* x, Long x##_at, Long x##_type
#define GET(x, i) get(x, x##_type, x##_at + (i))
#define SET(x, i, value) set(x, x##_type, x##_at + (i), value)
#define THREAD ((Long)GROUP_ID * GROUP + LOCAL_ID)

FUNCTION double get(GLOBAL char* x, Long type, Long i) {
  return type == 2 ? (double)((GLOBAL float*)x)[i] : type == 3 ? ((GLOBAL double*)x)[i]
       : type == 0 ? (double)((GLOBAL unsigned char*)x)[i] : (double)((GLOBAL Long*)x)[i];
}

FUNCTION void set(GLOBAL char* x, Long type, Long i, double value) {
  if (type == 2) ((GLOBAL float*)x)[i] = (float)value;
  else ((GLOBAL double*)x)[i] = value;
}
)";
static_assert(static_cast<int>(Dtype::uint8) == 0 && static_cast<int>(Dtype::float32) == 2 &&
              static_cast<int>(Dtype::float64) == 3);

// Two floats need no detour through double, which most GPUs convert slowly.
const std::string kCopy = kCommon + R"(
KERNEL run(PLACE(to), Long to_call, Long to_outer, Long to_inner, PLACE(from), Long from_call, Long from_outer,
           Long from_inner, Long outers, Long inners, PLACE(rows), Long has_rows) {
  const Long outer = outers == 1 ? 0 : THREAD / inners, inner = THREAD - outer * inners;
  if (THREAD >= outers * inners) return;
  const Long row = has_rows ? (Long)GET(rows, inner) : inner;
  const Long source = (Long)CALL * from_call + outer * from_outer + row * from_inner;
  const Long target = (Long)CALL * to_call + outer * to_outer + inner * to_inner;
  if (to_type == 2 && from_type == 2) ((GLOBAL float*)to)[to_at + target] = ((GLOBAL float*)from)[from_at + source];
  else SET(to, target, GET(from, source));
}
)";

// The vectors that one launch reads. EACH(F) repeats F for each of them.
constexpr Index kOperands = 16;
const std::string kEach = [] {
  std::string each = "#define EACH(F)";
  for (Index i = 0; i < kOperands; ++i) each += fmt::format(" F({0}, x{0}, factor{0})", i);
  return each + "\n#define OPERAND(j, x, factor) , PLACE(x), double factor\n";
}();

const std::string kCombine = kCommon + kEach + R"(
KERNEL run(PLACE(out), Long size, Long count EACH(OPERAND)) {
  if (THREAD >= size) return;
  double sum = 0;
#define ADD(j, x, factor) if (j < count) sum += factor * GET(x, THREAD);
  EACH(ADD)
  SET(out, THREAD, sum);
}
)";

// Neighbouring groups read the same piece of y, so it comes from the cache.
const std::string kDots = kCommon + kEach + R"(
KERNEL run(PLACE(out), PLACE(y), Long size, Long piece, Long pieces, Long count EACH(OPERAND)) {
  SHARED double sums[GROUP];
  const Long which = (Long)GROUP_ID % count, number = (Long)GROUP_ID / count;
  GLOBAL char* other = x0;
  Long other_at = 0, other_type = 0;
#define CHOOSE(j, x, factor) if (j == which) { other = x; other_at = x##_at; other_type = x##_type; }
  EACH(CHOOSE)
  double sum = 0;
  for (Long i = number * piece + LOCAL_ID; i < (number + 1) * piece && i < size; i += GROUP)
    sum += GET(y, i) * GET(other, i);
  sums[LOCAL_ID] = sum;
  BARRIER;
  if (LOCAL_ID == 0) {
    for (int i = 1; i < GROUP; ++i) sum += sums[i];
    SET(out, which * pieces + number, sum);
  }
}
)";

// A group for each row.
const std::string kRowSums = kCommon + R"(
KERNEL run(PLACE(out), PLACE(rows), Long length, PLACE(weights), Long weight_stride, double total_weight,
           Long results) {
  SHARED double sums[GROUP];
  SHARED double total[1];
  for (Long pass = 0; pass < results; ++pass) {
    double sum = 0;
    for (Long i = LOCAL_ID; i < length; i += GROUP) {
      const double entry = GET(rows, (Long)GROUP_ID * length + i);
      const double residual = pass == 0 ? 0 : entry - total[0] / total_weight * GET(weights, i * weight_stride);
      sum += pass == 0 ? entry : residual * residual;
    }
    sums[LOCAL_ID] = sum;
    BARRIER;
    if (LOCAL_ID == 0) {
      for (int i = 1; i < GROUP; ++i) sum += sums[i];
      SET(out, (Long)GROUP_ID * results + pass, sum);
      total[0] = sum;
    }
    BARRIER;
  }
}
)";

// Each thread takes a run of entries, so the results keep their order.
const std::string kLargest = kCommon + R"(
KERNEL run(PLACE(out), PLACE(x), Long size, Long run_length) {
  const Long first = THREAD * run_length;
  if (first >= size) return;
  double best = GET(x, first);
  for (Long i = first + 1; i < first + run_length && i < size; ++i) {
    if (fabs(GET(x, i)) > fabs(best)) best = GET(x, i);
  }
  SET(out, THREAD, best);
}
)";

// Word number `index` of a stream of Random: Philox4x64-10 (Salmon et al., SC 2011).
const std::string kPhilox = kCommon + R"(
FUNCTION Bits bits(Bits key0, Bits key1, Bits stream, Bits index) {
  const Bits first = 0xD2E7470EE14C6C93UL, second = 0xCA5A826395121157UL;
  Bits a = index / 4, b = stream, c = 0, d = 0;
  for (int i = 0; i < 10; ++i, key0 += 0x9E3779B97F4A7C15UL, key1 += 0xBB67AE8584CAA73BUL) {
    const Bits next_a = HIGH_PRODUCT(second, c) ^ b ^ key0, next_c = HIGH_PRODUCT(first, a) ^ d ^ key1;
    b = second * c;
    d = first * a;
    a = next_a;
    c = next_c;
  }
  return index % 4 == 0 ? a : index % 4 == 1 ? b : index % 4 == 2 ? c : d;
}
)";

// A thread for each pair of entries.
const std::string kRandom = kPhilox + R"(
FUNCTION double uniform(Bits word) { return ((double)(word >> 12) + 0.5) / 4503599627370496.0; }

KERNEL run(PLACE(out), Long size, Bits key0, Bits key1, Bits stream, Long is_normal) {
  const Long i = 2 * THREAD;
  if (i >= size) return;
  const Bits word = bits(key0, key1, stream, is_normal ? i : i / 64);
  double even = word >> i % 64 & 1 ? 1 : -1, odd = word >> i % 64 & 2 ? 1 : -1;
  if (is_normal) {
    const double radius = sqrt(-2 * log(uniform(word)));
    const double angle = 6.283185307179586 * uniform(bits(key0, key1, stream, i + 1));
    even = radius * cos(angle);
    odd = radius * sin(angle);
  }
  SET(out, i, even);
  if (i + 1 < size) SET(out, i + 1, odd);
}
)";

const std::string kMask = kPhilox + R"(
KERNEL run(PLACE(out), Long size, Long samples, PLACE(rows), Long has_rows, Bits key0, Bits key1, Bits stream,
           Bits threshold) {
  const Long sample = THREAD % samples, i = THREAD / samples * 2;
  if (i >= size) return;
  const Bits word = bits(key0, key1, stream + (has_rows ? (Long)GET(rows, sample) : sample), i / 2);
  SET(out, i * samples + sample, (word & 0xFFFFFFFFUL) >= threshold ? 1 : 0);
  if (i + 1 < size) SET(out, (i + 1) * samples + sample, word >> 32 >= threshold ? 1 : 0);
}
)";

// Room for some doubles.
struct Temporary {
  Temporary(Device& device, Index size)
      : block(device.allocate(size * Index{sizeof(double)})), place{*block} {}

  Block block;
  Place place;
};

void launch_threads(Device& device, const std::string& source, Index threads, const Arguments& arguments) {
  device.launch(device.kernel(source), {ceil_div(threads, kGroup)}, arguments);
}

struct Operand {
  Place place;
  double factor = 0;
};

// The kernel never reads the places that fill up its list.
void add_operands(Arguments& arguments, std::span<const Operand> operands, Place filler) {
  arguments.add(std::ssize(operands));
  for (const auto& [place, factor] : operands) arguments.add(place, factor);
  for (Index i = std::ssize(operands); i < kOperands; ++i) arguments.add(filler, 0.0);
}

// More terms than a launch takes are summed in `out` so far, which must then be a temporary.
void combine_row(Device& device, Place out, ConstSpan factors, std::span<const Place> terms, Index first,
                 Index size) {
  std::vector<Operand> operands;
  const auto launch = [&] {
    Arguments arguments(out, size);
    add_operands(arguments, operands, out);
    launch_threads(device, kCombine, size, arguments);
    operands = {{out, 1}};
  };
  for (std::size_t j = 0; j < terms.size(); ++j) {
    if (factors[j] == 0) continue;
    if (std::ssize(operands) == kOperands) launch();
    operands.push_back({terms[j] + first, factors[j]});
  }
  launch();
}

// The sum of each row, and with two `results` also its spread.
Doubles sums_of_rows(Device& device, Place rows, Index count, Index length, Index results, Place weights,
                     Index weight_stride, double total_weight) {
  Doubles sums(count * results);
  const Temporary out(device, std::ssize(sums));
  device.launch(device.kernel(kRowSums), {count},
                Arguments(out.place, rows, length, weights, weight_stride, total_weight, results));
  device.read(out.place, std::as_writable_bytes(Span(sums)));
  return sums;
}

}  // namespace

void copy(Device& device, const Strided& to, const Strided& from, const std::array<Index, 3>& extents,
          std::optional<Place> rows) {
  Arguments arguments;
  for (const auto& [start, strides] : {to, from}) arguments.add(start, strides[0], strides[1], strides[2]);
  arguments.add(extents[1], extents[2], rows.value_or(from.start), Index{rows.has_value()});
  device.launch(device.kernel(kCopy), {ceil_div(extents[1] * extents[2], kGroup), extents[0]}, arguments);
}

void combine(Device& device, std::span<const Place> outs, ConstSpan factors, std::span<const Place> terms,
             Index size) {
  const Index rows = std::ssize(outs), count = std::ssize(terms);
  if (rows == 1 && count <= kOperands) return combine_row(device, outs[0], factors, terms, 0, size);
  // Nothing is stored until all terms have been read, since an output may be one of them.
  constexpr Index kMostNumbers = Index{1} << 23;
  const Index room = std::min(kMostNumbers, device.tuning().working_bytes / Index{sizeof(double)});
  const Index piece = std::min(size, std::max(room / rows, kGroup));
  const Temporary sums(device, rows * piece);
  for (Index first = 0; first < size; first += piece) {
    const Index length = std::min(piece, size - first);
    for (Index row = 0; row < rows; ++row)
      combine_row(device, sums.place + row * piece, factors.subspan(row * count, count), terms, first,
                  length);
    for (Index row = 0; row < rows; ++row)
      copy(device, {outs[row] + first}, {sums.place + row * piece}, {1, 1, length});
  }
}

Doubles dots(Device& device, Place x, std::span<const Place> others, Index size) {
  constexpr Index kShortestPiece = 16 * kGroup, kMostPieces = 1024;
  const Index piece = std::max(kShortestPiece, round_up(ceil_div(size, kMostPieces), kGroup));
  const Index pieces = ceil_div(size, piece), count = std::ssize(others);
  const Temporary partial(device, count * pieces);
  for (Index first = 0; first < count; first += kOperands) {
    std::vector<Operand> operands;
    for (const Place& other : others.subspan(first, std::min(kOperands, count - first)))
      operands.push_back({other});
    Arguments arguments(partial.place + first * pieces, x, size, piece, pieces);
    add_operands(arguments, operands, x);
    device.launch(device.kernel(kDots), {pieces * std::ssize(operands)}, arguments);
  }
  return sums_of_rows(device, partial.place, count, pieces, 1, x, 0, 1);
}

double largest(Device& device, Place x, Index size) {
  constexpr Index kRunLength = 64;
  const Index runs = ceil_div(size, kRunLength);
  const Temporary best(device, runs);
  launch_threads(device, kLargest, runs, Arguments(best.place, x, size, kRunLength));
  if (runs > 1) return largest(device, best.place, runs);
  double value = 0;
  device.read(best.place, std::as_writable_bytes(Span(&value, 1)));
  return value;
}

std::vector<RowSum> row_sums(Device& device, Place rows, Index count, ConstSpan weights,
                             double total_weight) {
  const bool all_equal = std::ranges::count(weights, weights.front()) == std::ssize(weights);
  const Block uploaded = device.upload(std::as_bytes(all_equal ? weights.first(1) : weights));
  const Doubles pairs =
      sums_of_rows(device, rows, count, std::ssize(weights), 2, {*uploaded}, all_equal ? 0 : 1, total_weight);
  std::vector<RowSum> sums;
  for (Index row = 0; row < count; ++row) sums.push_back({pairs[2 * row], pairs[2 * row + 1]});
  return sums;
}

void fill_random(Device& device, Place out, Index size, const RandomKey& key, Distribution distribution) {
  const auto [key0, key1] = Random(key.seed, key.purpose).key();
  launch_threads(device, kRandom, ceil_div(size, 2),
                 Arguments(out, size, key0, key1, key.number, Index{distribution == Distribution::normal}));
}

void draw_mask(Device& device, Place out, const RandomMask& mask, Index samples, std::optional<Place> rows,
               Index first) {
  const auto [key0, key1] = Random(mask.key.seed, mask.key.purpose).key();
  launch_threads(device, kMask, ceil_div(mask.size, 2) * samples,
                 Arguments(out, mask.size, samples, rows.value_or(out), Index{rows.has_value()}, key0, key1,
                           mask.key.number + (rows ? 0 : first), Word{mask.threshold}));
}

}  // namespace lossland::gpu
