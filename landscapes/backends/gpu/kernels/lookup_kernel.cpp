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
constexpr const char* kPut = R"(
  SIZES;
  const Long copies = table[8] ? samples : 1, own = thread % copies;
  const Long column = thread / copies % width, owner = thread / copies / width;
  if (owner >= owners) return;
  for (Long i = 0; i < count; ++i) {
    for (Long sample = own; sample < samples; sample += copies) {
      const T row = AT($ROWS, 1, i);
      if (EXISTS(row) && ((Long)row & (owners - 1)) == owner)
        AT($TABLE, 0, (Long)row * width + column) += AT($PICKED, 2, i * width + column);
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
  const Index per_column = lookup.put ? lookup.owners * (lookup.per_sample[0] ? lookup.samples : 1)
                                      : lookup.count * lookup.samples;
  return writer.finish(kFunctions, lookup.put ? kPut : kTake, ceil_div(per_column * lookup.width, kGroup));
}

}  // namespace lossland::gpu
