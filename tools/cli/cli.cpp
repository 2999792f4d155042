#include "tools/cli/cli.hpp"

#include <algorithm>
#include <ostream>

#include "landscapes/backends/backend.hpp"
#include "landscapes/core/error.hpp"
#include "tools/cli/arguments.hpp"
#include "tools/cli/help.hpp"
#include "tools/ranks/ranks.hpp"
#include "tools/run/execute.hpp"
#include "tools/run/identity.hpp"

namespace lossland {
namespace {

bool asks_for_help(const std::string& word) { return word == "--help" || word == "-h"; }

int dispatch(const std::vector<std::string>& arguments, std::ostream& out, std::ostream& err, Ranks* ranks,
             const PretrainedOpener& opener) {
  if (arguments.empty()) {
    err << general_help();
    return kBadInput;
  }
  if (arguments[0] == "--version") {
    out << "lossland " << program_version() << "\n";
    return kDone;
  }
  if (arguments[0] == "help" || asks_for_help(arguments[0])) {
    out << (arguments.size() > 1 ? help_of(command_named(arguments[1])) : general_help());
    return kDone;
  }
  const Command& command = command_named(arguments[0]);
  if (std::any_of(arguments.begin(), arguments.end(), asks_for_help)) {
    out << help_of(command);
    return kDone;
  }
  return execute(command, parse_arguments(command, {arguments.begin() + 1, arguments.end()}), out, err, ranks,
                 opener);
}

}  // namespace

int run_cli(const std::vector<std::string>& arguments, std::ostream& out, std::ostream& err) {
  return run_cli(arguments, out, err, []() -> Ranks* { return nullptr; });
}

int run_cli(const std::vector<std::string>& arguments, std::ostream& out, std::ostream& err, Ranks* (*join)(),
            const PretrainedOpener& opener) {
  Ranks* ranks = nullptr;
  const auto speaks = [&] { return ranks == nullptr || ranks->rank() == 0; };
  const auto fail = [&](int status, const std::string& message) {
    if (speaks()) err << "lossland: " << message << std::endl;
    if (ranks != nullptr) ranks->abort(status, message);
    return status;
  };
  try {
    ranks = join();
    limit_simd_from_environment();
    std::ostream nowhere(nullptr);
    const int status = dispatch(arguments, speaks() ? out : nowhere, speaks() ? err : nowhere, ranks, opener);
    if (!out.flush()) refuse("cannot write to standard output");
    if (ranks != nullptr) ranks->finish();
    return speaks() ? status : kDone;
  } catch (const RankFailure& failure) {
    return fail(failure.status, failure.what());
  } catch (const InputError& error) {
    return fail(kBadInput, error.what());
  } catch (const std::filesystem::filesystem_error& error) {
    return fail(kBadInput, error.path1().string() + ": " + error.code().message());
  } catch (const std::bad_alloc&) {
    return fail(kBadInput,
                "out of memory. Lower --memory, --samples or --threads, or vary fewer tensors with --only");
  } catch (const Interrupted&) {
    return fail(kInterrupted, "interrupted");
  } catch (const std::exception& error) {
    return fail(kInternalError,
                fmt::format("internal error: {}. This is a bug; please report the command", error.what()));
  }
}

}  // namespace lossland
