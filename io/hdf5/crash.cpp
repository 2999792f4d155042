#include "io/hdf5/crash.hpp"

#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <csignal>
#include <cstring>
#include <ctime>
#include <vector>

namespace lossland::hdf5 {
namespace {

// 0 until exit_on_damage() is called.
std::atomic<int> exit_status = 0;
thread_local const char* watched_file = nullptr;
thread_local double watched_seconds = 0;

void on_signal(int number) {
  if (watched_file != nullptr) {
    for (const char* part :
         {"lossland: ", watched_file, " is damaged: the HDF5 library ",
          number == SIGVTALRM ? "hung" : "crashed", " while reading it. Copy or save it again\n"})
      [[maybe_unused]] const ssize_t written = write(STDERR_FILENO, part, std::strlen(part));
    _exit(exit_status);
  }
  std::signal(number, SIG_DFL);
  std::raise(number);
}

// What a thread needs to be watched: a timer, and a stack for the handler, since its own may be full.
class Equipment {
 public:
  Equipment() {
    const stack_t stack{.ss_sp = stack_.data(), .ss_size = stack_.size()};
    sigaltstack(&stack, &former_stack_);
    sigevent event{.sigev_signo = SIGVTALRM, .sigev_notify = SIGEV_THREAD_ID};
    event._sigev_un._tid = gettid();
    has_timer_ = timer_create(CLOCK_THREAD_CPUTIME_ID, &event, &timer_) == 0;
  }
  ~Equipment() {
    if (has_timer_) timer_delete(timer_);
    sigaltstack(&former_stack_, nullptr);
  }

  // 0 stops the timer.
  void allow(double seconds) const {
    const itimerspec time{.it_value = {.tv_sec = std::lround(seconds)}};
    if (has_timer_) timer_settime(timer_, 0, &time, nullptr);
  }

 private:
  std::vector<char> stack_ = std::vector<char>(1 << 16);
  stack_t former_stack_{};
  timer_t timer_{};
  bool has_timer_ = false;
};

const Equipment& equipment() {
  thread_local const Equipment kEquipment;
  return kEquipment;
}

}  // namespace

void exit_on_damage(int status) {
  exit_status = status;
  struct sigaction action {};
  action.sa_handler = on_signal;
  action.sa_flags = SA_ONSTACK;
  for (const int number : {SIGSEGV, SIGBUS, SIGFPE, SIGABRT, SIGVTALRM}) sigaction(number, &action, nullptr);
}

Watch::Watch(const char* file, double seconds)
    : outer_file_(watched_file),
      outer_seconds_(watched_seconds),
      is_timing_(file != nullptr && exit_status != 0) {
  if (!is_timing_) return;
  watched_file = file;
  watched_seconds = std::max(seconds, outer_seconds_);
  equipment().allow(watched_seconds);
}

Watch::~Watch() {
  if (!is_timing_) return;
  equipment().allow(outer_seconds_);
  watched_file = outer_file_;
  watched_seconds = outer_seconds_;
}

}  // namespace lossland::hdf5
