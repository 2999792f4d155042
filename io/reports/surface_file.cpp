#include "io/reports/surface_file.hpp"

#include <limits>

#include "io/hdf5/hdf5.hpp"
#include "landscapes/core/error.hpp"

namespace lossland {

void write_surface_file(const Path& file, const Report& slice) {
  const Array& x = slice.array("x");
  const Array& y = slice.array("y");
  const Shape shape = y.size() == 1 ? Shape{x.size()} : Shape{y.size(), x.size()};
  const Index size = element_count(shape);

  hdf5::write_file(file, [&](const hdf5::Group& root) {
    const auto write_grid = [&](const char* name, const Report& from, const char* key, double factor) {
      Doubles values =
          from.has(key) ? from.vector(key) : Doubles(size, std::numeric_limits<double>::quiet_NaN());
      const Doubles computed = from.has("computed") ? from.vector("computed") : Doubles(size, 1);
      if (std::ssize(values) != size || std::ssize(computed) != size) {
        refuse(
            "The slice's {} does not have the shape of its grid, {}. The report is damaged; run slice again",
            key, to_string(shape));
      }
      for (Index i = 0; i < size; ++i) values[i] = computed[i] != 0 ? values[i] * factor : -1;
      root.write(name, Array(shape, std::move(values)));
    };
    root.write("xcoordinates", x);
    if (y.size() > 1) root.write("ycoordinates", y);
    // Their plots of a line read the accuracy even for a regression.
    write_grid("train_loss", slice, "loss", 1);
    write_grid("train_acc", slice, "accuracy", 100);
    if (slice.has("test_loss")) {
      write_grid("test_loss", slice, "test_loss", 1);
      write_grid("test_acc", slice, "test_accuracy", 100);
    }
    if (slice.has("curvature")) {
      write_grid("min_eig", slice.group("curvature"), "lambda_min", 1);
      write_grid("max_eig", slice.group("curvature"), "lambda_max", 1);
    }
    if (slice.has("trajectory")) {
      root.write("proj_xcoord", slice.group("trajectory").array("x"));
      root.write("proj_ycoord", slice.group("trajectory").array("y"));
    }
    if (slice.has("explained")) root.write("explained_variance_ratio_", slice.array("explained"));
  });
}

}  // namespace lossland
