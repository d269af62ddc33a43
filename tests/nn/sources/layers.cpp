#include "layer.hpp"

// The values above a level, and how many there are in each input.
struct Above {
    explicit Above(const pvp::Params& params) : level(params.get_float("level")) {}

    std::vector<pvp::Shape> output_shapes(const std::vector<pvp::Shape>& inputs) const {
        return {{-1}, {static_cast<int64_t>(inputs.size())}};
    }

    std::vector<int> output_dtypes() const { return {PVP_FLOAT32, PVP_INT64}; }

    void forward(const pvp::Tensors& inputs, pvp::Outputs& outputs) const {
        std::vector<float> kept;
        for (size_t index = 0; index < inputs.size(); ++index)
            for (float value : inputs[index].as<std::vector<float>>())
                if (value > level) kept.push_back(value), ++outputs.data<int64_t>(1)[index];
        float* values = outputs.make(0, {static_cast<int64_t>(kept.size())});
        for (float value : kept) *values++ = value;
    }

    float level;
};

PVP_LAYER(Above) = pvp::describe_layer<Above>().params("level: float = 0");

static int living = 0;

struct Census {
    Census() { ++living; }
    ~Census() { --living; }

    void forward(const pvp::Tensors& inputs, pvp::Outputs& outputs) const {
        if (inputs[0].data<float>()[0] < 0) throw std::domain_error("a census cannot be negative");
        outputs.data(0)[0] = static_cast<float>(living);
    }
};

PVP_LAYER(Census) = pvp::describe_layer<Census>().inputs(1);
