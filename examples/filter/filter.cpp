#include <algorithm>

#include "layer.hpp"

class Filter {
public:
    Filter(const pvp::Params& params, const pvp::Tensors& weights) {
        const auto mask = weights[0].as<std::vector<float>>();
        channels_ = static_cast<int64_t>(mask.size());
        for (int64_t channel = 0; channel < channels_; ++channel) {
            if (mask[channel] == 1) kept_.push_back(channel);
            else if (mask[channel] != 0) throw std::invalid_argument("the mask must be 0s and 1s");
        }
        if (kept_.size() != params.get<size_t>("num_output"))
            throw std::invalid_argument("the mask does not add up to num_output");
    }

    std::vector<pvp::Shape> output_shapes(const std::vector<pvp::Shape>& inputs) const {
        pvp::Shape shape = inputs[0];
        if (shape.size() != 4 || shape[1] != channels_) throw std::invalid_argument("the mask does not fit");
        shape[1] = static_cast<int64_t>(kept_.size());
        return {shape};
    }

    void forward(const pvp::Tensors& inputs, pvp::Outputs& outputs) const {
        const pvp::Shape shape = inputs[0].shape();
        const int64_t plane = shape[2] * shape[3];
        const float* in = inputs[0].data<float>();
        float* out = outputs.data<float>(0);
        for (int64_t image = 0; image < shape[0]; ++image)
            for (int64_t channel : kept_) out = std::copy_n(in + (image * channels_ + channel) * plane, plane, out);
    }

private:
    int64_t channels_;
    std::vector<int64_t> kept_;
};

PVP_LAYER(Filter) = pvp::describe_layer<Filter>().params("num_output: int").inputs(1);
