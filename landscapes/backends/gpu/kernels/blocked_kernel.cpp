// The kernel of thin products and of most convolutions. The products of one block are written out one by
// one, so that those which fall on padding are left out, and those which share a number share its load.
#include <fmt/core.h>

#include <algorithm>
#include <set>

#include "landscapes/backends/gpu/kernels/writer.hpp"

namespace lossland::gpu {
namespace {

// The last block of an axis is moved back until it fits, and stores only the results that are its own.
constexpr const char* kBlocked = R"(
  const U thread = LOCAL_ID, per_group = GROUP / $LANES;
  const U lane = $LANES == 1 ? 0 : $ADJACENT ? thread % $LANES : thread / per_group;
  const U split = $SPLITS == 1 ? 0 : (U)GROUP_ID / $GROUPS_EACH;
  const U result = (U)GROUP_ID % $GROUPS_EACH * per_group + ($ADJACENT ? thread / $LANES : thread % per_group);
  const U end = split + 1 < $SPLITS ? (split + 1) * $SPLIT_TERMS : $TERMS;
  $FIRST_RESULTS
  T sums[$BLOCK];
#pragma unroll
  for (int i = 0; i < $BLOCK; ++i) sums[i] = 0;

  if (result < $RESULTS) {
#pragma unroll $UNROLL
    for (U term = split * $SPLIT_TERMS + lane; term < end; term += $LANES) {
      $PRODUCTS
    }
  }

#if $LANES == 1
  if (result >= $RESULTS) return;
#pragma unroll
  for (int done = 0; done < $BLOCK; done += $TOGETHER) {
    T side[$SIDES][$TOGETHER];
#define FOR_EACH_RUN_OF_RESULTS                                    \
  _Pragma("unroll") for (int slot = 0; slot < $TOGETHER; slot += $RUN) { \
    const int i = done + slot;                                     \
    if (i >= $BLOCK) continue;
    FOR_EACH_RUN_OF_RESULTS $PLACE if (is_own) { $FINISH } }
    FOR_EACH_RUN_OF_RESULTS $PLACE if (is_own) { $STORE } }
  }
#else
  SHARED T exchange[$CHUNK][GROUP + 1];
  const U apart = $ADJACENT ? 1 : per_group;
#pragma unroll
  for (int done = 0; done < $BLOCK; done += $CHUNK) {
    BARRIER;
#pragma unroll
    for (int i = 0; i < $CHUNK; ++i) {
      if (done + i < $BLOCK) exchange[i][thread] = sums[done + i];
    }
    BARRIER;
#pragma unroll 1
    for (int i = done + lane * $RUN; i < done + $CHUNK && i < $BLOCK; i += $LANES * $RUN) {
      $PLACE
      if (result >= $RESULTS || !is_own) continue;
      const int slot = 0;
      T totals[$RUN] = {0}, side[$SIDES][$RUN];
#pragma unroll 16
      for (U other = 0; other < $LANES; ++other) {
        for (int j = 0; j < $RUN; ++j) totals[j] += exchange[i - done + j][thread + (other - lane) * apart];
      }
      $FINISH
      $STORE
    }
  }
#endif
)";

// Writes the loads of one operand for one block. The counters of the axes hold the block's first steps.
class BlockLoader {
 public:
  // A number's distance from the block's start: along each derived loop, and then in memory.
  using Entry = Indices;

  BlockLoader(const BlockedProduct& product, int side)
      : axes_(product.axes), tensor_(product.operands[side]), name_(side == 0 ? "left" : "right") {
    is_aligned_ = tensor_.is_aligned() && starts_are_multiples(tensor_.digits, kRun);
    for (const DerivedLoop& loop : tensor_.derived) {
      Window& window = windows_.emplace_back(Window{starts_are_multiples(loop.digits, loop.divisor)});
      for (const Digit& digit : loop.digits)
        (digit.stride < 0 ? window.least : window.most) += last_start(digit);
      is_aligned_ = is_aligned_ && (window.least == window.most || loop.stride % kRun == 0);
    }
  }

  // The entry for these steps into the block, unless it is padding in every block.
  std::optional<Entry> find(const Indices& steps) const {
    Entry entry;
    Index position = sum(tensor_.digits, steps);
    for (std::size_t i = 0; i < windows_.size(); ++i) {
      const DerivedLoop& loop = tensor_.derived[i];
      const auto [is_whole, least, most, is_checked] = windows_[i];
      const Index shift = entry.emplace_back(loop.offset + sum(loop.digits, steps));
      if (shift + most < 0 || shift + least >= loop.extent * loop.divisor ||
          (is_whole && shift % loop.divisor != 0))
        return std::nullopt;
      if (is_whole) position += shift / loop.divisor * loop.stride;
    }
    entry.push_back(position);
    return entry;
  }

  void need(const Entry& entry) { needed_.insert(entry); }

  // Finds the block, and skips it if it lies on padding. This comes after every call of need().
  std::string prologue(KernelWriter& writer) {
    std::string text, position = writer.sum(tensor_.digits);
    for (std::size_t i = 0; i < windows_.size(); ++i) {
      const DerivedLoop& loop = tensor_.derived[i];
      text += fmt::format("const I {}_window{} = {};\n", name_, i, writer.sum(loop.digits));
      if (windows_[i].is_whole)
        position += fmt::format(" + {}_window{} / {} * {}", name_, i, loop.divisor, loop.stride);
      writer.reach(loop.extent * std::max(loop.divisor, std::abs(loop.stride)) * (1 + std::ssize(windows_)));
      windows_[i].is_checked = !needed_.empty() && std::ranges::all_of(needed_, [&](const Entry& entry) {
        return entry[i] == (*needed_.begin())[i];
      });
      if (windows_[i].is_checked)
        text += fmt::format("if (!({})) continue;\n", exists(i, (*needed_.begin())[i]));
    }
    return text +
           fmt::format("GLOBAL const T* const {} = {} + ({});\n", name_, writer.pointer(tensor_), position);
  }

  // The entry's name. Its load is appended to `text` when it is first asked for.
  std::string name_of(const Entry& entry, std::string& text) {
    if (const auto found = names_.find(entry); found != names_.end()) return found->second;
    std::vector<Entry> run(kRun, entry);
    for (Index j = 0; j < kRun; ++j) run[j].back() += j - (entry.back() % kRun + kRun) % kRun;
    if (!is_aligned_ || !std::ranges::all_of(run, [&](const Entry& each) { return needed_.contains(each); }))
      run = {entry};

    std::string test = "true", position = std::to_string(run[0].back());
    for (std::size_t i = 0; i < windows_.size(); ++i) {
      const DerivedLoop& loop = tensor_.derived[i];
      if (!windows_[i].is_checked) test += " && " + exists(i, entry[i]);
      if (!windows_[i].is_whole)
        position +=
            fmt::format(" + ({}_window{} + {}) / {} * {}", name_, i, entry[i], loop.divisor, loop.stride);
    }
    const std::string name = fmt::format("{}{}", name_, names_.size());
    if (run.size() == 1) {
      text += fmt::format("const T {} = {} ? {}[{}] : (T)0;\n", name, test, name_, position);
      return names_[entry] = name;
    }
    text += fmt::format("const Run {} = {} ? load({} + ({})) : zeros();\n", name, test, name_, position);
    for (Index j = 0; j < kRun; ++j) names_[run[j]] = fmt::format("{}.at[{}]", name, j);
    return names_[entry];
  }

 private:
  // What is known of a derived loop's value at the starts of all blocks, before the division.
  struct Window {
    bool is_whole;
    Index least = 0, most = 0;
    // Whether the prologue has made sure that the entries exist.
    bool is_checked = false;
  };

  const BlockedAxis& axis_of(const Digit& digit) const { return axes_[digit.counter - kCounters]; }
  Index last_start(const Digit& digit) const {
    return (axis_of(digit).extent - axis_of(digit).block) * digit.stride;
  }

  bool starts_are_multiples(const Digits& digits, Index of) const {
    return std::ranges::all_of(digits, [&](const Digit& digit) {
      return last_start(digit) == 0 ||
             (last_start(digit) % of == 0 && axis_of(digit).block * digit.stride % of == 0);
    });
  }

  static Index sum(const Digits& digits, const Indices& steps) {
    Index total = 0;
    for (const Digit& digit : digits) total += steps[digit.counter - kCounters] * digit.stride;
    return total;
  }

  std::string exists(std::size_t i, Index shift) const {
    const DerivedLoop& loop = tensor_.derived[i];
    const Index end = loop.extent * loop.divisor;
    const std::string scaled = fmt::format("(U)({}_window{} + {})", name_, i, shift);
    const bool is_inside = shift + windows_[i].least >= 0 && shift + windows_[i].most < end;
    return (is_inside ? "true" : fmt::format("{} < {}", scaled, end)) +
           (windows_[i].is_whole ? "" : fmt::format(" && {} % {} == 0", scaled, loop.divisor));
  }

  const std::vector<BlockedAxis>& axes_;
  const Tensor& tensor_;
  std::string name_;
  bool is_aligned_;
  std::vector<Window> windows_;
  std::set<Entry> needed_;
  std::map<Entry, std::string> names_;
};

// The number of results or terms in a block, and the number of their blocks.
std::pair<Index, Index> sizes_of(const BlockedProduct& product, bool of_terms) {
  std::pair<Index, Index> sizes = {1, 1};
  for (const BlockedAxis& axis : product.axes) {
    if (axis.is_term == of_terms) sizes = {sizes.first * axis.block, sizes.second * axis.blocks()};
  }
  return sizes;
}

// The steps along each axis that lead to one term of one result in a block.
Indices steps_to(const BlockedProduct& product, Index term, Index result) {
  Indices steps(product.axes.size());
  for (std::size_t i = steps.size(); i-- > 0;) {
    Index& number = product.axes[i].is_term ? term : result;
    steps[i] = number % product.axes[i].block;
    number /= product.axes[i].block;
  }
  return steps;
}

std::string products_of_block(KernelWriter& writer, const BlockedProduct& product) {
  std::array loaders = {BlockLoader(product, 0), BlockLoader(product, 1)};
  struct Product {
    Index result;
    BlockLoader::Entry left, right;
  };
  std::vector<Product> products;
  for (Index term = 0; term < sizes_of(product, true).first; ++term) {
    for (Index result = 0; result < sizes_of(product, false).first; ++result) {
      const Indices steps = steps_to(product, term, result);
      const auto left = loaders[0].find(steps), right = loaders[1].find(steps);
      if (!left || !right) continue;
      loaders[0].need(*left);
      loaders[1].need(*right);
      products.push_back({result, *left, *right});
    }
  }
  std::string text = loaders[0].prologue(writer);
  text += loaders[1].prologue(writer);
  for (const auto& [result, left, right] : products) {
    const std::string x = loaders[0].name_of(left, text), y = loaders[1].name_of(right, text);
    text += fmt::format("sums[{0}] = fma({1}, {2}, sums[{0}]);\n", result, x, y);
  }
  return text;
}

}  // namespace

KernelCall generate(const BlockedProduct& product, Precision precision) {
  KernelWriter writer(precision);
  std::string first_results, first_terms, place, is_own = "true";
  // Of results and of terms, the blocks of the axes further in.
  std::array<Index, 2> blocks = {1, 1};
  Index block = 1;
  Run run;
  for (std::size_t i = product.axes.size(); i-- > 0;) {
    const BlockedAxis& axis = product.axes[i];
    const std::string start = fmt::format("(I)({} / {} % {}) * {}", axis.is_term ? "term" : "result",
                                          blocks[axis.is_term], axis.blocks(), axis.block);
    blocks[axis.is_term] *= axis.blocks();
    first_terms += fmt::format("const I a{} = {};\n", i, axis.is_term ? start : fmt::format("first{}", i));
    if (axis.is_term) continue;
    const bool is_ragged = axis.extent % axis.block != 0;
    first_results += fmt::format("const I own{0} = {1}, first{0} = {2} && own{0} > {3} ? {3} : own{0};\n", i,
                                 start, is_ragged, axis.extent - axis.block);
    place += fmt::format("const I a{0} = first{0} + i / {1} % {2};\n", i, block, axis.block);
    if (is_ragged) is_own += fmt::format(" && a{0} >= own{0}", i);
    if (block == 1 && axis.block % kRun == 0 && axis.extent % kRun == 0) run = {kRun, {counter_of_axis(i)}};
    block *= axis.block;
  }
  if (spread_of(product.out, run) != Spread::contiguous) run = {};

  constexpr Index kProductsWorthATurn = 128;
  const Index groups_each = ceil_div(blocks[0], product.threads / product.lanes);
  const Index fitting = kSharedBytes / bytes_per_number(precision) / (product.threads + 1) / kRun * kRun;
  const std::string_view total = product.lanes == 1 ? "sums[i + j]" : "totals[j]";
  writer.set("LANES", product.lanes);
  writer.set("ADJACENT", product.terms_adjacent);
  writer.set("SPLITS", product.splits);
  writer.set("SPLIT_TERMS", product.split_terms);
  writer.set("GROUPS_EACH", groups_each);
  writer.set("RESULTS", blocks[0]);
  writer.set("TERMS", blocks[1]);
  writer.set("BLOCK", block);
  writer.set("RUN", run.length);
  writer.set("CHUNK", std::min({block, kWarp, fitting}));
  writer.set("UNROLL",
             std::clamp<Index>(kProductsWorthATurn / (block * sizes_of(product, true).first), 1, 4));
  writer.set("FIRST_RESULTS", first_results);
  writer.set("PRODUCTS", first_terms + products_of_block(writer, product));
  writer.set("PLACE", fmt::format("{}const bool is_own = {};\n", place, is_own));
  writer.set("TOGETHER", finished_together(product.finish, block));
  writer.set_finish(product.finish, product.out, run, total);
  writer.reach(std::max(blocks[0], blocks[1]));
  return writer.finish("", kBlocked, groups_each * product.splits, product.threads);
}

}  // namespace lossland::gpu
