#pragma once

#include "landscapes/backends/schedule/schedule.hpp"

// A tangent is a sum of two products of one form, such as W dx + dW x. One kernel can compute both, as a sum
// of twice as many terms, and the first then never goes to memory.
namespace lossland::gpu {

// Whether `second` adds a product of the same form to the result of `first`.
bool goes_on(const scheduling::Schedule& schedule, const scheduling::ContractStep& first,
             const scheduling::ContractStep& second);

// Where a product is stored only to be added to another of its form, moves it before that one, which then
// goes on with it.
void pair_products(scheduling::Schedule& schedule);

}  // namespace lossland::gpu
