#pragma once

// The HDF5 library trusts parts of a file, such as the heap of its strings and the links of its trees. Where
// those are damaged it crashes, overflows the stack or never returns, and nothing in the process is safe to
// use afterwards.
namespace lossland::hdf5 {

// From now on, that ends the process with `status` and a line on stderr that names the file. Other crashes
// are left as they are. Takes SIGSEGV, SIGBUS, SIGFPE, SIGABRT and SIGVTALRM, so it is for a program's
// main().
void exit_on_damage(int status);

// Marks the time in which the library reads `file` on this thread, for at most `seconds` of the processor's.
// Watches nest; with a null `file`, the outer one goes on.
class Watch {
 public:
  Watch(const char* file, double seconds);
  ~Watch();
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;

 private:
  const char* outer_file_;
  double outer_seconds_;
  bool is_timing_;
};

}  // namespace lossland::hdf5
