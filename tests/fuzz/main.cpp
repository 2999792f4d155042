// lossland-fuzz --target=NAME --seconds=N --findings=FOLDER [libFuzzer's arguments]
//
// Time is the processor's, so a busy machine changes neither the effort nor what counts as slow. A finding
// that leaves the process sound is saved once, and the search goes on.

#include <sys/time.h>

#include <algorithm>
#include <cmath>
#include <csignal>
#include <cstring>
#include <ctime>
#include <fstream>
#include <iostream>
#include <limits>
#include <set>
#include <span>

#include "io/files.hpp"
#include "landscapes/core/parallel.hpp"
#include "tests/fuzz/mutators.hpp"
#include "tests/fuzz/targets.hpp"

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t max_size);

namespace lossland::fuzz {
namespace {

// The sanitizers make the code about ten times slower.
constexpr double kSlowSeconds = 5;
constexpr long kHungSeconds = 20;

std::string target_name, findings = ".";
double seconds = INFINITY;
std::vector<std::string> words = {""};
std::string_view current_input;

double seconds_used() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

void save_finding(const std::string& kind) {
  const std::string file = findings + "/" + kind + "-" + hash_of(current_input).substr(0, 12);
  std::ofstream(file, std::ios::binary) << current_input;
  std::cerr << "Finding: " << file << std::endl;
}

void read_words(const std::string& dictionary) {
  std::ifstream lines(dictionary);
  for (std::string line; std::getline(lines, line);) words.push_back(line.substr(1, line.size() - 2));
}

void run(std::string_view input) {
  static std::set<std::string> reported;
  current_input = input;
  const itimerval limit{.it_value = {kHungSeconds, 0}};
  setitimer(ITIMER_PROF, &limit, nullptr);
  const double start = seconds_used();
  try {
    with_threads(1, [&] { targets().at(target_name)(input); });
  } catch (const std::exception& error) {
    std::string kind = std::string(error.what()).substr(0, 60);
    std::erase_if(kind, [](char c) { return c < 'a'; });
    if (reported.insert(kind.substr(0, 32)).second) {
      std::cerr << "Exception: " << error.what() << std::endl;
      save_finding("exception");
    }
  }
  if (seconds_used() - start > kSlowSeconds) save_finding("slow");
  // libFuzzer then stops, and prints its totals.
  if (seconds_used() > seconds) std::raise(SIGUSR1);
}

}  // namespace

std::int64_t Dice::integer(std::int64_t old) {
  if (one_in(3)) return static_cast<std::int64_t>(static_cast<std::uint64_t>(old) + below(5) - 2);
  if (!one_in(3)) return static_cast<std::int64_t>(below(12)) - 3;
  const int bits[] = {5, 8, 12, 16, 20, 24, 31, 32, 36, 53, 60, 62, 63, 63};
  const std::uint64_t edge = (std::uint64_t{1} << pick(bits)) - below(2);
  return static_cast<std::int64_t>(one_in(4) ? -edge : edge);
}

double Dice::real(double old) {
  const double edges[] = {0, 0.5, 1, 2, 1e-320, 1e-30, 1e10, 1e19, 3e38, 1e300, 1.7e308, INFINITY, NAN};
  const double size = one_in(3) ? old * static_cast<double>(below(9)) / 4 : pick(edges);
  return one_in(4) ? -size : size;
}

std::string Dice::text(std::string old) {
  if (old.empty() || !one_in(3)) return pick(words);
  const std::size_t size = old.size();
  old.resize(size + 16);
  old.resize(LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(old.data()), size, old.size()));
  return old;
}

extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  for (const std::string argument : std::span(*arguments, *count)) {
    const std::string value = argument.substr(argument.find('=') + 1);
    if (argument.starts_with("--target=")) target_name = value;
    if (argument.starts_with("--seconds=")) seconds = std::stod(value);
    if (argument.starts_with("--findings=")) findings = value;
    if (argument.starts_with("-dict=")) read_words(value);
  }
  if (!targets().contains(target_name)) {
    for (const auto& entry : targets()) std::cerr << "--target=" << entry.first << "\n";
    std::exit(2);
  }
  // libFuzzer then prints the stack and saves the input.
  std::signal(SIGPROF, [](int) { std::abort(); });
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  run({reinterpret_cast<const char*>(data), size});
  return 0;
}

extern "C" std::size_t LLVMFuzzerCustomMutator(std::uint8_t* data, std::size_t size, std::size_t max_size,
                                               unsigned seed) {
  Dice dice{std::mt19937(seed), words};
  const std::string input(data, data + size);
  std::string changed;
  if (target_name == "keras" || target_name == "hdf5") changed = mutate_json(input, dice);
  if (target_name == "onnx" && !dice.one_in(20)) changed = mutate_onnx(input, dice);
  if (changed.empty() || changed.size() > max_size) return LLVMFuzzerMutate(data, size, max_size);
  std::memcpy(data, changed.data(), changed.size());
  return changed.size();
}

// Called for the first report from each place in the source.
extern "C" void __ubsan_on_report() { save_finding("undefined"); }

}  // namespace lossland::fuzz
