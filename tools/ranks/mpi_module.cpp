// The only file that uses MPI. It is built as a module, which join_ranks() loads.

#include <mpi.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <mutex>
#include <thread>

#include "landscapes/core/shape.hpp"
#include "tools/ranks/ranks.hpp"

namespace lossland {
namespace {

enum Tag { kWork, kFailure };
// MPI counts in ints.
constexpr std::size_t kBlock = std::size_t{1} << 27;

int block_at(Span values, std::size_t start) {
  return static_cast<int>(std::min(kBlock, values.size() - start));
}

// MPI's own waits spin, on a core that has work to do, and would not notice another rank's failure.
class MpiRanks : public Ranks {
 public:
  MpiRanks() {
    MPI_Comm_rank(MPI_COMM_WORLD, &rank_);
    MPI_Comm_size(MPI_COMM_WORLD, &size_);
    MPI_Comm machine = MPI_COMM_NULL;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &machine);
    MPI_Comm_rank(machine, &rank_on_this_machine_);
    MPI_Comm_size(machine, &size_on_this_machine_);
    MPI_Comm_free(&machine);
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  int rank_on_this_machine() const override { return rank_on_this_machine_; }
  int size_on_this_machine() const override { return size_on_this_machine_; }

  void broadcast(Doubles& values) override {
    meet();
    std::uint64_t count = values.size();
    MPI_Bcast(&count, 1, MPI_UINT64_T, 0, MPI_COMM_WORLD);
    values.resize(count);
    // Another rank may just have run out of memory.
    if (count > kBlock / 128) meet();
    spread(values);
  }

  // MPI_Allreduce need not give every rank the same bits.
  void sum(Span values) override {
    meet();
    for (std::size_t start = 0; start < values.size(); start += kBlock) {
      double* block = &values[start];
      MPI_Reduce(rank_ == 0 ? MPI_IN_PLACE : block, block, block_at(values, start), MPI_DOUBLE, MPI_SUM, 0,
                 MPI_COMM_WORLD);
    }
    spread(values);
  }

  void send(int to, ConstSpan values) override {
    if (values.size() > INT32_MAX) throw std::length_error("a result is too large for one MPI message");
    complete([&](MPI_Request* request) {
      MPI_Isend(values.data(), static_cast<int>(values.size()), MPI_DOUBLE, to, kWork, MPI_COMM_WORLD,
                request);
    });
  }

  Message receive() override {
    std::optional<Message> message;
    poll([&] { return (message = take(kWork)).has_value(); });
    return std::move(*message);
  }

  void finish() override {
    meet();
    MPI_Finalize();
  }

  void abort(int status, const std::string& message) override {
    mutex_.lock();
    if (rank_ != 0) {
      Doubles values(message.begin(), message.end());
      values.push_back(status);
      MPI_Send(values.data(), static_cast<int>(values.size()), MPI_DOUBLE, 0, kFailure, MPI_COMM_WORLD);
      while (true) std::this_thread::sleep_for(std::chrono::hours(1));
    }
    MPI_Abort(MPI_COMM_WORLD, status);
    std::_Exit(status);
  }

 private:
  static void spread(Span values) {
    for (std::size_t start = 0; start < values.size(); start += kBlock)
      MPI_Bcast(&values[start], block_at(values, start), MPI_DOUBLE, 0, MPI_COMM_WORLD);
  }

  static std::optional<Message> take(Tag tag) {
    int waiting = 0;
    MPI_Status status;
    MPI_Iprobe(MPI_ANY_SOURCE, tag, MPI_COMM_WORLD, &waiting, &status);
    if (waiting == 0) return std::nullopt;
    int count = 0;
    MPI_Get_count(&status, MPI_DOUBLE, &count);
    Message message{status.MPI_SOURCE, Doubles(count)};
    MPI_Recv(message.values.data(), count, MPI_DOUBLE, message.from, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    return message;
  }

  template <class Done>
  void poll(Done done) {
    constexpr int kEagerTries = 16;
    for (Index tries = 0;; ++tries) {
      if (tries > kEagerTries)
        std::this_thread::sleep_for(std::chrono::microseconds(std::min<Index>(tries, 500)));
      const std::lock_guard lock(mutex_);
      if (done()) return;
      if (const auto failure = take(kFailure)) {
        const std::string text(failure->values.begin(), failure->values.end() - 1);
        throw RankFailure(static_cast<int>(failure->values.back()),
                          "rank " + std::to_string(failure->from) + ": " + text);
      }
    }
  }

  template <class Start>
  void complete(Start start) {
    MPI_Request request = MPI_REQUEST_NULL;
    poll([&] {
      if (request == MPI_REQUEST_NULL) start(&request);
      int done = 0;
      MPI_Test(&request, &done, MPI_STATUS_IGNORE);
      return done != 0;
    });
  }

  // Once all ranks are here, a blocking call is safe.
  void meet() {
    complete([](MPI_Request* request) { MPI_Ibarrier(MPI_COMM_WORLD, request); });
  }

  int rank_ = 0;
  int size_ = 1;
  int rank_on_this_machine_ = 0;
  int size_on_this_machine_ = 1;
  std::mutex mutex_;
};

}  // namespace
}  // namespace lossland

extern "C" lossland::Ranks* lossland_start_mpi() {
  int threading = MPI_THREAD_SINGLE;
  MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &threading);
  static lossland::MpiRanks ranks;
  return threading >= MPI_THREAD_SERIALIZED && ranks.size() > 1 ? &ranks : nullptr;
}
