#pragma once

#include <vector>

#include "io/figures/figure.hpp"
#include "io/reports/report.hpp"

namespace lossland::figures {

// The part of a report's grid that has been computed, in ascending order.
class ComputedGrid {
 public:
  // `computed` is 1 on a whole coarser grid, or empty if everything is done.
  ComputedGrid(const Doubles& x, const Doubles& y, const Doubles& computed = {});

  const Doubles& x() const { return x_; }
  const Doubles& y() const { return y_; }
  bool is_plane() const { return x_.size() > 1 && y_.size() > 1; }
  // The computed entries of one of the report's grids; of the given one, if several are stacked.
  Doubles pick(const Doubles& values, std::size_t layer = 0) const;
  Field field(const Doubles& values) const { return {x_, y_, pick(values)}; }

 private:
  Doubles x_;
  Doubles y_;
  std::vector<std::size_t> entries_;
  std::size_t full_size_;
};

// The same panel in space, where the axes have no room for remarks in brackets.
Panel as_surface(Panel panel);

// Says so if some values are not finite, or all are equal.
void note_oddities(const Doubles& values, Figure& figure);

}  // namespace lossland::figures
