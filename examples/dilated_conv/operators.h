// The operators, for any Device that can fill a tensor element by element.
#pragma once

#include <ATen/Dispatch.h>
#include <ATen/core/Tensor.h>
#include <torch/library.h>

#include <vector>

#include "elements.h"

namespace dilated_conv {

using Sizes = at::IntArrayRef;

inline Geometry geometry(Sizes input, Sizes weight, Sizes stride, Sizes padding, Sizes dilation) {
  TORCH_CHECK(input.size() == 4 || input.size() == 5, "input must have 4 or 5 dimensions");
  TORCH_CHECK(weight.size() == input.size() && weight[1] == input[1], "a weight of shape ", weight,
              " does not fit an input of shape ", input);
  const size_t axes = input.size() - 2;
  TORCH_CHECK(stride.size() == axes && padding.size() == axes && dilation.size() == axes,
              "stride, padding and dilation must have ", axes, " values each");
  Geometry g{input[0], input[1], weight[0], {1}, {1}, {1}, {1}, {0}, {1}};
  for (size_t i = 0; i < axes; ++i) {
    TORCH_CHECK(stride[i] > 0 && dilation[i] > 0 && padding[i] >= 0,
                "stride and dilation must be positive, and padding not negative");
    const int64_t room = input[i + 2] + 2 * padding[i] - dilation[i] * (weight[i + 2] - 1) - 1;
    TORCH_CHECK(room >= 0, "the dilated kernel is larger than the padded input");
    const size_t axis = i + kAxes - axes;
    g.input[axis] = input[i + 2];
    g.kernel[axis] = weight[i + 2];
    g.output[axis] = room / stride[i] + 1;
    g.stride[axis] = stride[i];
    g.padding[axis] = padding[i];
    g.dilation[axis] = dilation[i];
  }
  return g;
}

inline std::vector<int64_t> output_shape(const Geometry& g, int64_t dimensions) {
  std::vector<int64_t> shape{g.batch, g.out_channels};
  for (int64_t axis = kAxes + 2 - dimensions; axis < kAxes; ++axis) shape.push_back(g.output[axis]);
  return shape;
}

template <typename Device, typename Element>
at::Tensor compute(const Geometry& g, const at::Tensor& left, const at::Tensor& right,
                   Sizes shape) {
  TORCH_CHECK(left.device() == right.device() && left.dtype() == right.dtype(),
              "the tensors must have one device and one dtype");
  const at::Tensor a = left.contiguous(), b = right.contiguous();
  at::Tensor result = a.new_empty(shape);
  if (result.numel() == 0) return result;
  AT_DISPATCH_FLOATING_TYPES(a.scalar_type(), "dilated_conv", [&] {
    Device::template fill<Element>(g, a.const_data_ptr<scalar_t>(), b.const_data_ptr<scalar_t>(),
                                   result);
  });
  return result;
}

template <typename Device>
at::Tensor forward(const at::Tensor& input, const at::Tensor& weight, Sizes stride, Sizes padding,
                   Sizes dilation) {
  const Geometry g = geometry(input.sizes(), weight.sizes(), stride, padding, dilation);
  return compute<Device, Output>(g, input, weight, output_shape(g, input.dim()));
}

template <typename Device>
std::tuple<at::Tensor, at::Tensor> backward(const at::Tensor& grad, const at::Tensor& input,
                                            const at::Tensor& weight, Sizes stride, Sizes padding,
                                            Sizes dilation) {
  const Geometry g = geometry(input.sizes(), weight.sizes(), stride, padding, dilation);
  TORCH_CHECK(grad.sizes() == Sizes(output_shape(g, input.dim())),
              "grad must have the output's shape");
  return {compute<Device, InputGradient>(g, grad, weight, input.sizes()),
          compute<Device, WeightGradient>(g, grad, input, weight.sizes())};
}

template <typename Device>
void register_kernels(torch::Library& library) {
  library.impl("forward", &forward<Device>);
  library.impl("backward", &backward<Device>);
}

}  // namespace dilated_conv
