#pragma once

#include <algorithm>
#include <span>

#include "landscapes/core/shape.hpp"

namespace lossland::cpu {

// Buffers that a thread is about to use, and that have left the caches. A product reads them in many short
// runs, and would wait for each. So the products before it fetch them from end to end while they compute.
class Stream {
 public:
  static constexpr Index kLine = 64;
  using Range = std::span<const std::byte>;

  static Stream& of_this_thread() {
    static thread_local Stream stream;
    return stream;
  }

  // Gives the stream its ranges, in the order of need, for as long as it lives. None is allowed at first.
  class Use {
   public:
    Use(Stream& stream, std::span<const Range> ranges) : stream_(stream) {
      stream.first_ = stream.following_ = stream.limit_ = ranges.data();
    }
    Use(const Use&) = delete;
    ~Use() { stream_ = {}; }

   private:
    Stream& stream_;
  };

  void allow(Index count) { limit_ = first_ + count; }
  // Gives up what is left of the first `count` ranges.
  void skip_to(Index count) {
    if (following_ - first_ > count) return;
    following_ = first_ + count;
    rest_ = {};
  }

  bool has_more() const { return !rest_.empty() || following_ != limit_; }
  // The next bytes, at most so many.
  Range take(Index bytes) {
    if (rest_.empty() && following_ != limit_) rest_ = *following_++;
    const Range taken = rest_.first(std::min(bytes, std::ssize(rest_)));
    rest_ = rest_.subspan(taken.size());
    return taken;
  }

 private:
  Range rest_;
  const Range *first_ = nullptr, *following_ = nullptr, *limit_ = nullptr;
};

}  // namespace lossland::cpu
