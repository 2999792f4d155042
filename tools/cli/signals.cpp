#include "tools/cli/signals.hpp"

#include <unistd.h>

#include <atomic>
#include <csignal>
#include <ctime>
#include <string_view>

#include "analysis/runner.hpp"
#include "io/hdf5/crash.hpp"
#include "tools/cli/cli.hpp"

namespace lossland {
namespace {

// `timeout` and job schedulers send one request as several signals.
constexpr long kSameRequestMilliseconds = 300;

std::atomic<bool> graceful = false;
std::atomic<bool> requested = false;
std::atomic<long> first_signal = 0;

void say(std::string_view text) {
  [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, text.data(), text.size());
}

void on_signal(int number) {
  if (!graceful) _exit(kInterrupted);
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  const long now = time.tv_sec * 1000 + time.tv_nsec / 1'000'000;
  if (long first = 0; !first_signal.compare_exchange_strong(first, now)) {
    if (now - first > kSameRequestMilliseconds) _exit(kInterrupted);
    return;
  }
  request_stop();
  if (number == SIGINT) say("\nStopping. Press Ctrl-C again to stop at once.\n");
}

}  // namespace

void handle_signals() {
  struct sigaction action {};
  action.sa_handler = on_signal;
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
  std::signal(SIGXFSZ, SIG_IGN);
  hdf5::exit_on_damage(kBadInput);
}

GracefulStop::GracefulStop() { graceful = true; }

GracefulStop::~GracefulStop() {
  graceful = false;
  requested = false;
}

void request_stop() { requested = true; }

void stop_if_requested() {
  if (requested) throw Interrupted();
}

}  // namespace lossland
