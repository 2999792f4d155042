#pragma once

#include <optional>
#include <stdexcept>
#include <string>

#include "landscapes/core/doubles.hpp"

namespace lossland {

// Thrown on rank 0, by any call below that waits or receives, once another rank has failed.
struct RankFailure : std::runtime_error {
  RankFailure(int exit_status, const std::string& message)
      : std::runtime_error(message), status(exit_status) {}
  int status;
};

// The processes of one job, which all run the same command. Rank 0 alone prints and writes.
class Ranks {
 public:
  struct Message {
    int from;
    Doubles values;
  };

  virtual ~Ranks() = default;
  virtual int rank() const = 0;
  virtual int size() const = 0;
  virtual int rank_on_this_machine() const = 0;
  virtual int size_on_this_machine() const = 0;

  // Every rank makes these calls in the same order, one at a time.
  // Gives all the values of rank 0.
  virtual void broadcast(Doubles& values) = 0;
  // Gives all the same sums.
  virtual void sum(Span values) = 0;

  // These may be called from any thread.
  virtual void send(int to, ConstSpan values) = 0;
  virtual Message receive() = 0;

  // Ends this rank's part in a job that went well. Waits for the others.
  virtual void finish() = 0;
  // Ends the job. Any rank but 0 hands `message` to rank 0, and waits for it to do so.
  [[noreturn]] virtual void abort(int status, const std::string& message) = 0;
};

// The job that mpirun or srun started this process in. Null, at no cost, if there is none or it is alone.
Ranks* join_ranks();

// Refuses to go on if `text` is not what rank 0 has. Every rank calls it.
void require_agreement(Ranks& ranks, const std::string& text, std::string_view what);

}  // namespace lossland
