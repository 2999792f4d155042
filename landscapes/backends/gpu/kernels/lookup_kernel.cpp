// The kernels of take and put. A row that does not exist reads as NaN and is never written.
#include "landscapes/backends/gpu/kernels/writer.hpp"

namespace lossland::gpu {
namespace {

// The table holds three addresses, these sizes, and whether each tensor is per-sample.
constexpr const char* kFunctions = R"(
#define SIZES const Long table_rows = table[3], count = table[4], width = table[5], samples = table[6], \
                         owners = table[7], thread = (Long)GROUP_ID * GROUP + LOCAL_ID
#define AT(pointer, tensor, element) pointer[table[8 + tensor] ? (element) * samples + sample : (element)]
#define EXISTS(row) (row >= 0 && row < (T)table_rows)
#define IS_OWNED(row) (EXISTS(row) && ((Long)row & (owners - 1)) == owner)
)";

constexpr const char* kTake = R"(
  SIZES;
  const Long sample = thread % samples, entry = thread / samples;
  if (entry >= count * width) return;
  const T row = AT($ROWS, 1, entry / width);
  AT($PICKED, 2, entry) = EXISTS(row) ? AT($TABLE, 0, (Long)row * width + entry % width) : (T)NAN;
)";

// Each entry of the table has one thread that adds to it, in order. Atomic additions would have no fixed
// order.
constexpr const char* kPutOwn = R"(
  SIZES;
  const Long sample = thread % samples, column = thread / samples % width, owner = thread / samples / width;
  if (owner >= owners) return;
  for (Long i = 0; i < count; ++i) {
    const T row = AT($ROWS, 1, i);
    if (IS_OWNED(row)) AT($TABLE, 0, (Long)row * width + column) += AT($PICKED, 2, i * width + column);
  }
)";

// Where all samples add to one table, an owner is a group. Its threads first search a part of the rows each,
// so that all of them can skip the parts which have nothing for them.
constexpr const char* kPutShared = R"(
  SIZES;
  SHARED int has_any[GROUP];
  const Long owner = GROUP_ID % owners, column = GROUP_ID / owners * GROUP + LOCAL_ID;
  const Long length = (count * samples + GROUP - 1) / GROUP;
#define FOR_EACH_IN(part)                                                                          \
  for (Long i = part * length / samples, sample = part * length % samples, left = length;          \
       left > 0 && i < count; --left, i += ++sample == samples, sample = sample == samples ? 0 : sample)
  int found = 0;
  FOR_EACH_IN(LOCAL_ID) {
    const T row = AT($ROWS, 1, i);
    found |= IS_OWNED(row);
  }
  has_any[LOCAL_ID] = found;
  BARRIER;
  for (int part = 0; part < GROUP && column < width; ++part) {
    if (!has_any[part]) continue;
    FOR_EACH_IN(part) {
      const T row = AT($ROWS, 1, i);
      if (IS_OWNED(row)) $TABLE[(Long)row * width + column] += AT($PICKED, 2, i * width + column);
    }
  }
)";

}  // namespace

KernelCall generate(const Lookup& lookup, Precision precision) {
  KernelWriter writer(precision);
  writer.set("TABLE", writer.pointer(lookup.starts[0]));
  writer.set("ROWS", writer.pointer(lookup.starts[1]));
  writer.set("PICKED", writer.pointer(lookup.starts[2]));
  Indices& table = writer.table();
  table.insert(table.end(), {lookup.table_rows, lookup.count, lookup.width, lookup.samples, lookup.owners});
  table.insert(table.end(), lookup.per_sample.begin(), lookup.per_sample.end());
  if (lookup.put && !lookup.per_sample[0])
    return writer.finish(kFunctions, kPutShared, lookup.owners * ceil_div(lookup.width, kGroup));
  const Index threads = (lookup.put ? lookup.owners : lookup.count) * lookup.samples * lookup.width;
  return writer.finish(kFunctions, lookup.put ? kPutOwn : kTake, ceil_div(threads, kGroup));
}

}  // namespace lossland::gpu
