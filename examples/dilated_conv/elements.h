// One element of each result of a dilated convolution. The CPU and the GPU run the same code.
#pragma once

#include <c10/macros/Macros.h>

#include <cstdint>

namespace dilated_conv {

constexpr int kAxes = 3;  // a 2D convolution has a depth of one

// Dense tensors: input (batch, in_channels, input...), weight (out_channels, in_channels,
// kernel...) and output (batch, out_channels, output...).
struct Geometry {
  int64_t batch, in_channels, out_channels;
  int64_t input[kAxes], kernel[kAxes], output[kAxes];
  int64_t stride[kAxes], padding[kAxes], dilation[kAxes];
};

C10_HOST_DEVICE inline int64_t volume(const int64_t* sizes) {
  return sizes[0] * sizes[1] * sizes[2];
}

// Where in the input a tap of the kernel falls for one output position, or -1 in the padding.
C10_HOST_DEVICE inline int64_t input_position(const Geometry& g, int64_t output, int64_t tap) {
  int64_t position = 0, step = 1;
  for (int axis = kAxes - 1; axis >= 0; --axis) {
    const int64_t at = output % g.output[axis] * g.stride[axis] +
                       tap % g.kernel[axis] * g.dilation[axis] - g.padding[axis];
    if (at < 0 || at >= g.input[axis]) return -1;
    position += at * step;
    step *= g.input[axis];
    output /= g.output[axis];
    tap /= g.kernel[axis];
  }
  return position;
}

// The output position for which a tap falls on one input position, or -1 if there is none.
C10_HOST_DEVICE inline int64_t output_position(const Geometry& g, int64_t input, int64_t tap) {
  int64_t position = 0, step = 1;
  for (int axis = kAxes - 1; axis >= 0; --axis) {
    const int64_t shifted =
        input % g.input[axis] + g.padding[axis] - tap % g.kernel[axis] * g.dilation[axis];
    const int64_t at = shifted / g.stride[axis];
    if (shifted < 0 || shifted % g.stride[axis] != 0 || at >= g.output[axis]) return -1;
    position += at * step;
    step *= g.output[axis];
    input /= g.input[axis];
    tap /= g.kernel[axis];
  }
  return position;
}

struct Output {
  template <typename T>
  C10_HOST_DEVICE static T at(const Geometry& g, const T* input, const T* weight, int64_t index) {
    const int64_t inputs = volume(g.input), taps = volume(g.kernel), outputs = volume(g.output);
    const int64_t channel = index / outputs % g.out_channels;
    const int64_t sample = index / outputs / g.out_channels;
    T sum = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t from = input_position(g, index % outputs, tap);
      if (from < 0) continue;
      for (int64_t c = 0; c < g.in_channels; ++c) {
        sum += input[(sample * g.in_channels + c) * inputs + from] *
               weight[(channel * g.in_channels + c) * taps + tap];
      }
    }
    return sum;
  }
};

struct InputGradient {
  template <typename T>
  C10_HOST_DEVICE static T at(const Geometry& g, const T* grad, const T* weight, int64_t index) {
    const int64_t inputs = volume(g.input), taps = volume(g.kernel), outputs = volume(g.output);
    const int64_t channel = index / inputs % g.in_channels;
    const int64_t sample = index / inputs / g.in_channels;
    T sum = 0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const int64_t from = output_position(g, index % inputs, tap);
      if (from < 0) continue;
      for (int64_t c = 0; c < g.out_channels; ++c) {
        sum += grad[(sample * g.out_channels + c) * outputs + from] *
               weight[(c * g.in_channels + channel) * taps + tap];
      }
    }
    return sum;
  }
};

struct WeightGradient {
  template <typename T>
  C10_HOST_DEVICE static T at(const Geometry& g, const T* grad, const T* input, int64_t index) {
    const int64_t inputs = volume(g.input), taps = volume(g.kernel), outputs = volume(g.output);
    const int64_t in_channel = index / taps % g.in_channels;
    const int64_t out_channel = index / taps / g.in_channels;
    T sum = 0;
    for (int64_t output = 0; output < outputs; ++output) {
      const int64_t from = input_position(g, output, index % taps);
      if (from < 0) continue;
      for (int64_t sample = 0; sample < g.batch; ++sample) {
        sum += grad[(sample * g.out_channels + out_channel) * outputs + output] *
               input[(sample * g.in_channels + in_channel) * inputs + from];
      }
    }
    return sum;
  }
};

}  // namespace dilated_conv
