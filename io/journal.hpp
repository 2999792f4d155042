#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "analysis/runner.hpp"
#include "io/files.hpp"

namespace lossland {

// The finished pieces of one run, by key, in a file that is only appended to. Each record has a checksum, so
// a run that is killed at any moment loses only the record that it was writing.
//
// The open journal is also the lock on its run's output. find() and append() may be called concurrently.
class Journal {
 public:
  // Creates or opens the file and locks it. Refuses, naming `output`, if that fails or another run has it.
  Journal(Path file, const Path& output);
  // Removes the file if it holds nothing.
  ~Journal();
  Journal(const Journal&) = delete;
  Journal& operator=(const Journal&) = delete;

  const Path& file() const { return file_; }
  // Whether the file holds anything but the records of run `id`.
  bool holds_other_than(const std::string& id) const;
  // Keeps the records of run `id`, up to the first damaged one, and drops any others.
  void begin(const std::string& id);
  // Deletes the file, once the run needs it no more.
  void remove();

  Index size() const { return std::ssize(places_); }
  std::optional<Record> find(const std::string& key) const;
  void append(const std::string& key, const Record& record);

 private:
  bool read_at(Index offset, void* to, Index bytes) const;
  void write_at(Index offset, const void* from, Index bytes);
  // The record at `offset`, which moves past it. Nothing if the record is cut short or damaged.
  std::optional<std::pair<std::string, Record>> read_record(Index& offset) const;
  Index file_size() const;

  Path file_;
  int descriptor_ = -1;
  std::string header_;
  Index end_ = 0;
  bool removed_ = false;
  std::map<std::string, Index> places_;
  mutable std::mutex mutex_;
};

}  // namespace lossland
