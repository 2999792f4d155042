#include "analysis/sampling/chain.hpp"

#include <array>
#include <cmath>

#include "analysis/packing.hpp"

namespace lossland {
namespace {

constexpr std::array kColumns = {&Track::rise,      &Track::bias,      &Track::acceptance,
                                 &Track::diffusion, &Track::gradients, &Track::squared_distance};

}  // namespace

double Posterior::squared_distance(const Vector& point) const {
  const Vector offset = moved(point, -1, center);
  return dot(offset, offset);
}

double runaway_rise(const Posterior& posterior) {
  return 1e3 * static_cast<double>(posterior.center.size() + 100);
}

void Track::append(const Track& later) {
  for (const auto column : kColumns)
    (this->*column).insert((this->*column).end(), (later.*column).begin(), (later.*column).end());
}

Record LegResult::record() const {
  const std::array state = {tuning.step, tuning.duration, static_cast<double>(ran_away)};
  std::vector<ConstSpan> lists = {state};
  for (const auto column : kColumns) lists.emplace_back(track.*column);
  return {pack_lists(lists), {position}};
}

LegResult LegResult::from(const Record& record, const Backend& backend) {
  const std::vector<Doubles> lists = unpack_lists(record.numbers);
  LegResult result{record.vector(0, backend), {lists[0][0], lists[0][1]}, {}, static_cast<int>(lists[0][2])};
  for (auto list = lists.begin(); const auto column : kColumns) result.track.*column = *++list;
  return result;
}

LegResult run_leg(Chain& chain, const Posterior& posterior, const Leg& leg,
                  const std::function<void(double done)>& pause) {
  // A formula takes a microsecond per draw, which is less than a pause does.
  const Index draws_per_pause = posterior.landscape->samples() > 0 ? 1 : 64;
  LegResult result;
  Track& track = result.track;
  for (Index block = 0, done = 0; block < leg.blocks && result.ran_away == 0; ++block) {
    const Index count = (block + 1) * leg.draws / leg.blocks - done;
    const double weight = 1 / static_cast<double>(count);
    Draw mean{.acceptance = 0, .gradients = 0};
    for (Index i = 0; i < count; ++i, ++done) {
      if (done % draws_per_pause == 0) pause(static_cast<double>(done) / static_cast<double>(leg.draws));
      const Draw draw = chain.advance();
      mean.rise += weight * draw.rise;
      mean.bias += weight * draw.bias;
      mean.acceptance += weight * draw.acceptance;
      mean.diffusion += draw.diffusion;
      mean.gradients += draw.gradients;
    }
    track.append({{mean.rise},
                  {mean.bias},
                  {mean.acceptance},
                  {mean.diffusion},
                  {mean.gradients},
                  {posterior.squared_distance(chain.position)}});
    if (leg.adapts) {
      chain.adapt(mean, static_cast<double>(block + 1) / static_cast<double>(leg.blocks));
    } else if (!(std::abs(mean.rise) < runaway_rise(posterior))) {
      result.ran_away = mean.rise < 0 ? -1 : 1;
    }
  }
  for (const auto column : kColumns)
    (track.*column).resize(leg.blocks, column == &Track::gradients ? 0 : NAN);
  result.position = chain.position;
  result.tuning = chain.tuning;
  return result;
}

}  // namespace lossland
