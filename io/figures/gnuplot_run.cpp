#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>

#include "io/figures/render.hpp"
#include "landscapes/core/error.hpp"

namespace lossland::figures {
namespace {

// Has no name, so nothing is left behind.
class ScratchFile {
 public:
  explicit ScratchFile(std::string_view contents = "") : file_(std::tmpfile()) {
    if (!file_ || std::fwrite(contents.data(), 1, contents.size(), file_.get()) != contents.size() ||
        std::fseek(file_.get(), 0, SEEK_SET) != 0) {
      refuse("cannot write gnuplot's input to /tmp: {}", std::generic_category().message(errno));
    }
  }

  int descriptor() const { return fileno(file_.get()); }

  std::string contents() const {
    std::string bytes;
    std::array<char, 65536> block{};
    while (true) {
      const ssize_t count = pread(descriptor(), block.data(), block.size(), static_cast<off_t>(bytes.size()));
      if (count <= 0) return bytes;
      bytes.append(block.data(), count);
    }
  }

 private:
  struct Close {
    void operator()(std::FILE* file) const { std::fclose(file); }
  };
  std::unique_ptr<std::FILE, Close> file_;
};

}  // namespace

std::string render_picture(std::span<const Figure> figures, Picture format) {
  const ScratchFile script(gnuplot_script(figures, format));
  const ScratchFile picture;
  const ScratchFile messages;
  posix_spawn_file_actions_t streams;
  posix_spawn_file_actions_init(&streams);
  posix_spawn_file_actions_adddup2(&streams, script.descriptor(), STDIN_FILENO);
  posix_spawn_file_actions_adddup2(&streams, picture.descriptor(), STDOUT_FILENO);
  posix_spawn_file_actions_adddup2(&streams, messages.descriptor(), STDERR_FILENO);
  std::string program = "gnuplot";
  std::string no_user_settings = "--default-settings";
  // Named as a file, since gnuplot reads its standard input a byte at a time.
  std::string input = "/dev/stdin";
  const std::array<char*, 4> arguments{program.data(), no_user_settings.data(), input.data(), nullptr};
  pid_t child = 0;
  const int error = posix_spawnp(&child, program.c_str(), &streams, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&streams);
  if (error != 0) {
    refuse(
        "PNG, SVG, PDF and GIF need gnuplot, which did not start ({}); install it with 'sudo apt-get install "
        "gnuplot-nox', or write .html, .csv or .vtp",
        std::generic_category().message(error));
  }
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  if (status != 0) {
    refuse(
        "gnuplot (5.4 or later, with cairo) could not draw the figure; .html needs no gnuplot. It said: {}",
        messages.contents().substr(0, 1000));
  }
  return picture.contents();
}

}  // namespace lossland::figures
