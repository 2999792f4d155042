#pragma once

#include <string>
#include <vector>

#include "io/arrays/zip_archive.hpp"
#include "io/files.hpp"
#include "tests/support/scratch.hpp"

namespace lossland::io {

// The files that tests/fixtures/make_keras.py and make_keras_versions.py wrote, by version, as "2/nested.h5".
class Fixtures {
 public:
  Fixtures() {
    for (const std::string version :
         {"2", "3", "3.8", "2.15-tensorflow", "3.10-tensorflow", "3.16-tensorflow", "3.16-jax"}) {
      const ZipArchive archive("tests/fixtures/keras" + version + ".zip");
      std::filesystem::create_directory(scratch_ / version);
      for (const std::string& member : archive.members()) {
        names.push_back(version + "/" + member);
        write_file(scratch_ / names.back(), archive.open(member).read_rest(1 << 24));
      }
    }
  }
  std::string operator/(const std::string& name) const { return scratch_ / name; }

  std::vector<std::string> names;

 private:
  testing::Scratch scratch_;
};

inline const Fixtures& fixtures() {
  static const Fixtures kFixtures;
  return kFixtures;
}

}  // namespace lossland::io
